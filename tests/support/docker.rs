//! Docker images made of this host's own tools, so that no registry is needed.

use std::sync::LazyLock;

use super::Project;

fn docker(args: &[&str]) -> String {
    duct::cmd("docker", args).read().unwrap()
}

/// Is removed with its test.
pub struct Image {
    pub id: String,
}

impl Image {
    pub fn name(project: &Project) -> String {
        format!("pipe-test:{}", project.scratch.file_name().unwrap())
    }

    pub fn build(project: &Project, version: &str) -> Self {
        static FILES: LazyLock<String> = LazyLock::new(|| {
            // conda-forge's programs bring all their libraries but glibc's.
            let list = "t=$(type -P bash cat cut id sha256sum sleep touch); echo $t $(ldd $t | grep -o '/[^ :]*') \
                        $(/sbin/ldconfig -p | grep -oE '/.*/lib(m|dl|rt|pthread|resolv|util)[.]so[.][0-9]$')";
            duct::cmd!("bash", "-c", list).read().unwrap()
        });
        let name = Self::name(project);
        let script = format!(
            "tar -chf - $(printf '%s\\n' {} | sort -u) 2>/dev/null | docker import -c 'ENV VERSION={version}' -c 'ENV PATH=/usr/bin:/bin' - {name}",
            *FILES
        );
        duct::cmd!("bash", "-c", script).stdout_null().run().unwrap();
        Self { id: docker(&["image", "inspect", "-f", "{{.Id}}", &name]) }
    }

    pub fn containers(&self) -> String {
        docker(&["ps", "-aq", "--filter", &format!("ancestor={}", self.id)])
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        let _ = duct::cmd!("docker", "rmi", "--force", &self.id).stdout_null().stderr_null().run();
    }
}
