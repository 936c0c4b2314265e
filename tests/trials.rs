//! Services, warmups and companions.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::Project;

const MEASURE: &str = "[stages.measure]\nkind = 'measure'\nrun = 'curl -fsS {{ stages.server.url }} > pid'\n";

fn with_server(fields: &str) -> Project {
    Project::new(&format!("{MEASURE}[stages.server]\nkind = 'service'\n{fields}"))
}

#[test]
fn a_server_is_held_only_while_it_is_measured() {
    let project = Project::new(
        r#"
        [stages.router]
        kind = "service"
        run = "trap 'echo router stops >> $SCRATCH/order; exit' TERM; curl -fsS {{ stages.worker.url }}; echo router >> $SCRATCH/order; echo up; sleep 99 & wait"
        ready = { log = "up$" }
        [stages.worker]
        kind = "service"
        run = "trap 'echo worker stops >> $SCRATCH/order; exit' TERM; echo worker >> $SCRATCH/order; $SERVER {{ port }} & wait"
        ready = { http = "/health" }
        [stages.warmup]
        kind = "warmup"
        needs = ["router"]
        run = "echo warmup >> $SCRATCH/order"
        [stages.client]
        run = "sleep 0.3; echo client >> $SCRATCH/order"
        [stages.measure]
        kind = "measure"
        needs = ["router", "client"]
        run = "echo measure >> $SCRATCH/order"
        [stages.power]
        during = "measure"
        run = "trap 'curl -fsS {{ stages.worker.url }} && echo power ends >> $SCRATCH/order; exit' TERM; echo power >> $SCRATCH/order; touch on; sleep 99 & wait"
        ready = { run = "test -e on" }
        [stages.rollup]
        run = "ls {{ stages.power.out }}/on {{ stages.measure.record }}/services/worker/log; echo rollup >> $SCRATCH/order"
        "#,
    );
    let run = project.run(&["-j", "4"]).ok();
    let order = [
        "client",
        "worker",
        "router",
        "warmup",
        "power",
        "measure",
        "power ends",
        "router stops",
        "worker stops",
        "rollup",
    ];
    assert_eq!(project.lines("order"), order);
    assert!(run.stage("measure")["idle_seconds"].is_f64());
    assert_eq!(project.run(&[]).ok().with_status("unneeded"), ["router", "warmup", "worker"]);
}

#[test]
fn a_stage_that_releases_its_services_goes_on_without_them() {
    let project = Project::new(
        r#"
        [stages.server]
        kind = "service"
        run = "trap 'echo server stops >> $SCRATCH/order; exit 1' TERM; $SERVER {{ port }} & wait"
        [stages.measure]
        kind = "measure"
        needs = ["server"]
        timeout = "60s"
        run = "touch $PIPE_RELEASE; until grep -qs server $SCRATCH/order; do sleep 0.01; done; echo exported >> $SCRATCH/order"
        [stages.power]
        during = "measure"
        run = "trap 'curl -fsS {{ stages.server.url }} && echo power ends >> $SCRATCH/order; exit' TERM; echo on; sleep 99 & wait"
        ready = { log = "on" }
        "#,
    );
    project.run(&[]).ok();
    assert_eq!(project.lines("order"), ["power ends", "server stops", "exported"]);
    assert_eq!(project.run(&[]).ok().stage("measure")["status"], "cached");
}

#[test]
fn a_companion_that_reads_its_stages_folder_finds_it_whole_despite_a_release() {
    let project = Project::new(
        r#"
        [stages.server]
        kind = "service"
        run = "$SERVER {{ port }}"
        [stages.measure]
        kind = "measure"
        needs = ["server"]
        run = "touch $PIPE_RELEASE; sleep 0.5; echo whole > export"
        [stages.copy]
        during = "measure"
        run = "trap 'cp {{ stages.measure.out }}/export .; exit' TERM; echo on; sleep 99 & wait"
        ready = { log = "on" }
        "#,
    );
    assert_eq!(project.run(&[]).ok().output("copy", "export"), "whole\n");
}

#[test]
fn the_receipt_describes_the_process_that_listened() {
    let project = with_server(
        "run = 'EXTRA=1 $SERVER {{ port }} mark; true'\nreceipt = { model = 'tiny' }\nprobes = ['echo v1']",
    );
    let run = project.run(&[]).ok();
    let receipt: Value =
        serde_json::from_str(&project.read(run.results().join("records/measure/services/server/receipt.json")))
            .unwrap();
    assert_eq!(receipt["argv"][0], "bash");
    assert_eq!(receipt["process"]["argv"].as_array().unwrap().last().unwrap(), "mark");
    assert_eq!(receipt["process"]["env"]["EXTRA"], "1");
    assert_eq!(receipt["facts"], json!({ "model": "tiny" }));
    assert_eq!(receipt["probes"], json!([{ "command": "echo v1", "output": "v1" }]));
}

#[test]
fn a_server_that_dies_fails_its_trial_at_once_and_shows_its_own_log() {
    for client in ["curl {{ stages.server.url }}/die || sleep 1000", "curl {{ stages.server.url }}/die"] {
        let project = Project::new(&format!(
            "[stages.server]\nkind = 'service'\nrun = '$SERVER {{{{ port }}}}'\n[stages.measure]\nrun = '{client}'"
        ));
        let run = project
            .start(&[])
            .wait()
            .exits(1)
            .says("server: exited with status 7 during its trial")
            .says("| out of memory");
        assert_eq!(run.with_status("failed"), ["measure", "server"]);
    }
}

#[test]
fn a_server_that_never_gets_ready_is_ended() {
    let project =
        with_server("run = 'echo loading; sleep 1000; : {{ port }}'\nready = { http = '/health', timeout = '300ms' }");
    let run = project.run(&[]).exits(1).says("server: was not ready after").says("| loading");
    assert_eq!(run.stage("measure")["status"], "blocked");
    assert_eq!(project.survivors(), [""; 0]);
}

#[test]
fn a_taken_port_names_its_holder() {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = holder.local_addr().unwrap().port();
    let project = with_server(&format!("run = '$SERVER {{{{ port }}}}'\nport = {port}"));
    project.run(&[]).exits(1).says(&format!("port {port} is taken by")).says(&format!("(pid {})", std::process::id()));
}

#[test]
fn a_stranger_that_answers_on_the_port_is_not_measured() {
    let project = with_server(
        "run = 'echo {{ port }} > $SCRATCH/p; mv $SCRATCH/p $SCRATCH/port; sleep 1000'\nready = { tcp = true }",
    );
    let running = project.start(&[]);
    project.until_exists("port");
    let _stranger = TcpListener::bind(format!("127.0.0.1:{}", project.lines("port")[0])).unwrap();
    running.wait().exits(1).says("is not what listens on port");
}

#[test]
fn a_retry_gets_new_services() {
    let project = Project::new(
        r#"
        [stages.server]
        kind = "service"
        run = "$SERVER {{ port }}"
        [stages.measure]
        run = "echo $(curl -s {{ stages.server.url }}) >> $SCRATCH/pids; test $(wc -l < $SCRATCH/pids) = 2"
        retries = 3
        "#,
    );
    project.run(&[]).ok().says("warning: measure (its first try): exited with status 1");
    let pids = project.lines("pids");
    assert!(pids.len() == 2 && pids[0] != pids[1], "{pids:?}");
}

#[test]
fn a_failed_companion_keeps_the_measurement_and_is_tried_again() {
    let project = Project::new(
        r#"
        [stages.measure]
        kind = "measure"
        run = "sleep 0.3; date +%N > x"
        [stages.profile]
        during = "measure"
        run = "test -e $SCRATCH/fixed"
        [stages.rollup]
        run = "cp {{ stages.measure.out }}/x .; echo {{ stages.profile.out }} > where"
        [stages.last]
        run = "cp {{ stages.rollup.out }}/x ."
        "#,
    );
    let run = project.run(&[]).exits(1);
    assert_eq!(
        (run.with_status("failed"), run.ran()),
        (vec!["profile".to_owned()], ["last", "measure", "rollup"].map(String::from).to_vec())
    );
    assert!(run.results().join("outputs/measure/x").exists());
    project.touch("fixed");
    assert_eq!(project.run(&[]).ok().stage("measure")["status"], "ran");
    assert!(project.run(&[]).ok().ran().is_empty());

    std::fs::remove_file(project.scratch.join("fixed")).unwrap();
    project.run(&["--remeasure"]).exits(1);
    assert_eq!(project.run(&[]).exits(1).stage("measure")["status"], "ran", "the older success does not stand in");
}

#[test]
fn someone_elses_service_never_hits_and_is_prepared_between_trials() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let project = Project::new(&format!(
        r#"
        [params]
        conc = 1
        [sweep]
        conc = [1, 2]
        [stages.server]
        kind = "service"
        url = "http://{}"
        between = "echo drain >> $SCRATCH/order"
        [stages.load]
        run = "echo load {{{{ stages.server.port }}}} >> $SCRATCH/order; : {{{{ params.conc }}}}; sleep 0.1; echo end >> $SCRATCH/order"
        "#,
        listener.local_addr().unwrap()
    ));
    project.run(&["-j", "2"]).ok();
    let load = format!("load {}", listener.local_addr().unwrap().port());
    assert_eq!(project.lines("order"), [&load, "end", "drain", &load, "end"]);
    assert_eq!(project.run(&[]).ok().stages("load")[0]["reason"], "server is someone else's service");
    assert_eq!(project.lines("order")[5], "drain", "also between runs");
    drop(listener);
    project.run(&[]).exits(1).says("nothing listens on");
}

#[test]
fn a_server_has_died_when_its_main_process_has_however_slow_its_workers() {
    let project = Project::new(
        r#"
        [stages.server]
        kind = "service"
        run = "(trap '' TERM; sleep 99) & echo up; until test -e $SCRATCH/measuring; do sleep 0.01; done; exit 1"
        ready = { log = "up" }
        [stages.measure]
        needs = ["server"]
        run = "touch $SCRATCH/measuring; sleep 1.5"
        "#,
    );
    project.run(&[]).exits(1).says("server: exited with status 1 during its trial");
}

#[test]
fn a_service_is_told_to_stop_before_its_workers_which_are_told_if_it_lingers() {
    let project = Project::new(
        r#"
        params = { waits = false }
        [stages.server]
        kind = "service"
        run = ["python3", "{{ file('server.py') }}", "{{ params.waits }}"]
        ready = { log = "up" }
        stop_timeout = "4s"
        [stages.measure]
        needs = ["server"]
        run = "true"
        "#,
    );
    project.write(
        "server.py",
        r#"
import signal, subprocess, sys, time
worker = subprocess.Popen(["sleep", "99"])
def stop(*_):
    time.sleep(0.3)
    before = worker.poll()
    print(before, worker.wait() if sys.argv[1] == "true" else None, file=open("$SCRATCH/worker", "a"))
    sys.exit()
signal.signal(signal.SIGTERM, stop)
print("up", flush=True)
time.sleep(99)
"#,
    );
    project.run(&["-j", "1", "--sweep", "waits=false,true"]).ok();
    assert_eq!(project.lines("worker"), ["None None", "None -15"]);
}
