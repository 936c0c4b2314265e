//! Docker images made of this host's own tools, so that no registry is needed.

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
        Self::of(project, version, "", "")
    }

    /// Like a vendor's: Debian's Python with `chown`, and the project's `engines/` in its site-packages, all root's.
    pub fn with_engines(project: &Project) -> Self {
        let programs = "/usr/bin/chown /usr/bin/python3";
        let engines = "--transform=s,^engines,usr/lib/python3/dist-packages, engines";
        Self::of(project, "1", programs, &format!("--exclude=test --exclude='config-*' /usr/lib/python3.* {engines}"))
    }

    fn of(project: &Project, version: &str, programs: &str, more_for_tar: &str) -> Self {
        let name = Self::name(project);
        // conda-forge's programs bring all their libraries but glibc's.
        let script = format!(
            "t=\"$(type -P bash cat cut id sha256sum sleep touch) {programs}\"
            files=$(echo $t $(ldd $t | grep -o '/[^ :]*') \
                $(/sbin/ldconfig -p | grep -oE '/.*/lib(m|dl|rt|pthread|resolv|util)[.]so[.][0-9]$'))
            tar -chf - $(printf '%s\\n' $files | sort -u) {more_for_tar} 2>/dev/null |
                docker import -c 'ENV VERSION={version}' -c 'ENV PATH=/usr/bin:/bin' - {name}"
        );
        duct::cmd!("bash", "-c", script).dir(&project.dir).stdout_null().run().unwrap();
        Self { id: docker(&["image", "inspect", "-f", "{{.Id}}", &name]) }
    }

    pub fn container_name(&self) -> String {
        docker(&["ps", "--format", "{{.Names}}", "--filter", &format!("ancestor={}", self.id)])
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
