fn main() {
    // `include_dir!` cannot tell Cargo that a file was added to the library.
    println!("cargo::rerun-if-changed=library");
}
