fn main() {
    // `include_dir!` cannot tell Cargo that a built-in pipeline was added or edited.
    println!("cargo::rerun-if-changed=pipelines");
}
