//! Figures from a program that is still running: scrapes, files at intervals, and Ctrl-C.

#[allow(dead_code, reason = "the tests choose the port, which its `main` reads from an argument")]
#[path = "../../../examples/metrics/main.rs"]
mod example;

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use gpu_timed::{Report, span};
use gpu_timed_tests::{Gpu, Rows, Running, Scenario, apply, case, figure, simulator};
use serde_json::Value;

use crate::desk::{Desk, Printed, lines_of};
use crate::jobs::job_of;

fn count(report: &Report, label: &str) -> u64 {
    let rows = report.rows("request").into_iter().filter(|row| row.label.as_deref() == Some(label));
    rows.filter_map(|row| Some(row.gpu.as_ref()?.count)).sum()
}

#[apply(case)]
fn scrapes_beside_short_and_long_requests_add_up_to_every_call() {
    let program = || {
        let gpu = Gpu::new();
        let serve = |label: &'static str, us: u64, requests: u32| {
            let gpu = gpu.on_new_stream();
            thread::spawn(move || {
                for _ in 0..requests {
                    let span = span!("request", stream = gpu.stream, label = label);
                    gpu.spin_us(us);
                    drop(span);
                    thread::sleep(Duration::from_micros(us));
                    gpu.synchronize();
                }
            })
        };
        let workers = [serve("short", 5_000, 300), serve("long", 400_000, 5)];
        let mut earlier = Report::default();
        let mut sums = [0; 3];
        let mut scrapes: Vec<Duration> = Vec::new();
        loop {
            let is_last = workers.iter().all(thread::JoinHandle::is_finished);
            let start = Instant::now();
            let now = gpu_timed::peek();
            scrapes.push(start.elapsed());
            let between = now.since(&earlier);
            between.assert_balanced();
            sums[0] += count(&between, "short");
            sums[1] += count(&between, "long");
            sums[2] += between.tree.iter().map(|node| node.calls).sum::<u64>();
            earlier = now;
            if is_last {
                break;
            }
            thread::sleep(Duration::from_millis(50));
        }
        assert_eq!(sums, [300, 5, 305]);
        scrapes.sort_unstable();
        let [median, longest] = [scrapes.len() / 2, scrapes.len() - 1].map(|at| scrapes[at]);
        figure(format!(
            "305 of 305 calls in {} scrapes: median {median:.1?}, longest {longest:.1?}",
            scrapes.len()
        ));
    };
    let outcome = Scenario::new(program).run();
    assert_eq!([count(&outcome.report(), "short"), count(&outcome.report(), "long")], [300, 5]);
}

/// The GPU is stalled throughout, so a scrape that waited for it would take its 10 s each time.
#[apply(case)]
fn no_scrape_waits_for_the_gpu_or_keeps_a_span_from_running() {
    let program = || {
        let gpu = Gpu::new();
        let _stalled = gpu.hold();
        let request = || {
            let _span = span!("request", stream = gpu.stream);
            gpu.spin_us(10);
        };
        request();
        thread::scope(|scope| {
            scope.spawn(|| (0..200).for_each(|_| request()));
            (0..200).for_each(|_| assert!(gpu_timed::peek().row("request").gpu.is_none()));
        });
        assert_eq!(gpu_timed::peek().row("request").untimed["unfinished"], 201);
        let calls = simulator::counters();
        assert_eq!(
            ["cuEventSynchronize", "cuStreamSynchronize", "cuCtxSynchronize"].map(|it| calls[it]),
            [0; 3]
        );
    };
    assert_eq!(Scenario::new(program).simulated().run().row("request").gpu.unwrap().count, 201);
}

#[apply(case)]
fn since_notices_a_reset_though_the_counts_have_risen_past_it() {
    let program = || {
        let work = |calls: u32| (0..calls).for_each(|_| drop(span!("work")));
        work(2);
        let earlier = gpu_timed::peek();
        gpu_timed::reset();
        work(5);
        assert_eq!(gpu_timed::peek().since(&earlier).row("work").calls, 5);
    };
    Scenario::new(program).driver(gpu_timed_tests::Driver::Absent).run();
}

/// Makes three calls, and then runs until it is ended.
fn endless() {
    (0..3).for_each(|_| drop(span!("step")));
    fs::write("pid", std::process::id().to_string()).unwrap();
    thread::sleep(Duration::from_secs(120));
}

#[apply(case)]
fn a_prom_file_is_rewritten_at_intervals() {
    let scenario = Scenario::new(endless).simulated().env("GPU_TIMED_OUTPUT", "app.prom");
    let mut running = scenario.env("GPU_TIMED_INTERVAL", "20ms").spawn();
    let line = "gpu_timed_calls_total{function=\"step\",";
    running.wait_until(|dir| {
        let text = fs::read_to_string(dir.join("app.prom")).unwrap_or_default();
        text.lines().any(|it| it.starts_with(line) && it.ends_with("} 3"))
    });
    assert_eq!(running.kill().stderr, "");
}

#[apply(case)]
fn an_interval_without_a_file_is_warned_of() {
    let stderr = |outputs: &str| {
        let scenario =
            Scenario::new(|| drop(span!("step"))).simulated().env("GPU_TIMED_INTERVAL", "1s");
        scenario.env("GPU_TIMED_OUTPUT", outputs).run().stderr.clone()
    };
    assert_eq!(stderr("stderr").matches("GPU_TIMED_INTERVAL does nothing").count(), 1);
    assert_eq!(stderr("a.txt"), "");

    let with_run = Scenario::new(|| {
        drop(span!("step"));
        gpu_timed::Run::start(".").unwrap();
    });
    let outcome =
        with_run.simulated().env("GPU_TIMED_INTERVAL", "1h").env("GPU_TIMED_OUTPUT", "none").run();
    assert!(!outcome.stderr.contains("GPU_TIMED_INTERVAL"));
}

#[apply(case)]
fn ctrl_c_under_run_prints_the_table_with_no_variable_set() {
    let program = || {
        // SAFETY: this only restores the default, which a shell's background job lacks.
        unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
        endless();
    };
    let mut running = job_of(program, &[], &[]).spawn();
    let desk = Desk::new();
    running.wait_until(|dir| {
        let printed = desk.call(&["show", "--format", "prom", dir.join("runs").to_str().unwrap()]);
        printed.stdout.contains("} 3\n")
            && fs::metadata(dir.join("pid")).is_ok_and(|it| it.len() > 0)
    });
    let pid = fs::read_to_string(running.dir().join("pid")).unwrap().parse().unwrap();
    // SAFETY: `kill` touches no memory, and the process is the one that this test started.
    assert_eq!(unsafe { libc::kill(pid, libc::SIGINT) }, 0);
    let outcome = running.wait();
    assert_eq!(outcome.status.code(), Some(128 + libc::SIGINT));
    assert_eq!(lines_of(&outcome.stdout, "step")[0][..2], ["step", "3"]);
    assert!(outcome.stdout.contains("was still running"));
}

/// Starts the example, and returns the loopback address that it serves.
fn start_example() -> (Running, String) {
    let program = || {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        fs::write("draft", listener.local_addr().unwrap().to_string()).unwrap();
        fs::rename("draft", "address").unwrap();
        example::serve(listener).unwrap();
    };
    let mut running = Scenario::new(program).simulated().spawn();
    running.wait_until(|dir| dir.join("address").exists());
    let address = fs::read_to_string(running.dir().join("address")).unwrap();
    (running, address)
}

pub fn get(address: &str, path: &str) -> String {
    let mut connection = std::net::TcpStream::connect(address).unwrap();
    std::io::Write::write_all(&mut connection, format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
        .unwrap();
    std::io::read_to_string(connection).unwrap()
}

#[apply(case)]
fn the_example_serves_its_metrics() {
    let (mut running, address) = start_example();
    running.wait_until(|_| {
        get(&address, "/metrics").contains("label=\"long\",device=\"0\",le=\"+Inf\"}")
    });
    assert!(get(&address, "/").starts_with("HTTP/1.1 404"));
}

/// One of Prometheus's programs, started by this test on loopback.
pub struct Server(Child);

impl Server {
    /// Also gives the address that it listens on.
    pub fn start(mut command: Command) -> (Self, String) {
        let mut server = Self(command.stderr(Stdio::piped()).spawn().expect("it is installed"));
        let mut log = BufReader::new(server.0.stderr.take().unwrap()).lines().map_while(Result::ok);
        let line = log.find(|line| line.contains("\"Listening on\"")).expect("it starts");
        thread::spawn(move || log.for_each(drop));
        (server, line.split("address=").nth(1).unwrap().trim().to_owned())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

struct Prometheus {
    _server: Server,
    url: String,
    _desk: Desk,
}

impl Prometheus {
    fn scraping(target: &str) -> Self {
        let desk = Desk::new();
        let job = format!(
            "job_name: app, scrape_interval: 250ms, static_configs: [{{ targets: ['{target}'] }}]"
        );
        desk.write("config.yml", format!("scrape_configs: [{{ {job} }}]"));
        let mut server = Command::new("prometheus");
        server.args([
            "--config.file=config.yml",
            "--storage.tsdb.path=data",
            "--web.listen-address=127.0.0.1:0",
        ]);
        server.current_dir(desk.path(""));
        let (_server, address) = Server::start(server);
        Self { _server, url: format!("http://{address}"), _desk: desk }
    }

    /// The answer for the long requests and that for the short ones, once there are both.
    fn query(&self, query: &str) -> Option<[f64; 2]> {
        let mut promtool = Command::new("promtool");
        promtool.args(["query", "instant", "--format=json", &self.url, query]);
        let printed = Printed::from(promtool.output().expect("promtool is installed"));
        assert!(!printed.stderr.contains("bad_data"), "{query}: {printed:?}");
        let series: Vec<Value> = serde_json::from_str(&printed.stdout).ok()?;
        let value = |label: &str| {
            let found = series.iter().find(|it| it["metric"]["label"] == label)?;
            found["value"][1].as_str()?.parse().ok().filter(|value: &f64| value.is_finite())
        };
        Some([value("long")?, value("short")?])
    }
}

#[apply(case)]
#[ignore = "needs Prometheus and promtool"]
fn prometheus_scrapes_the_example_and_answers_the_manuals_queries() {
    let blocks = include_str!("../../../docs/live.md").split("```promql\n").skip(1);
    let queries = Vec::from_iter(blocks.map(|block| block.split("```").next().unwrap()));
    let [p99, busy, scaled] = queries[..] else { panic!("three queries: {queries:?}") };
    let (mut running, address) = start_example();
    let prometheus = Prometheus::scraping(&address);
    let scrapes = "count_over_time(gpu_timed_gpu_seconds_total[1m])";
    running.wait_until(|_| {
        thread::sleep(Duration::from_millis(500));
        prometheus.query(scrapes).is_some_and(|[long, _]| long >= 20.0)
    });

    let [long, short] = prometheus.query(p99).expect(p99);
    assert!(long > 0.2 && long <= 1.0 && short > 0.002 && short < long, "{long} and {short}");
    for query in [busy, scaled] {
        assert!(prometheus.query(query).expect(query).iter().all(|&rate| rate > 0.0));
        // Each worker has its stream nearly all the time, but the program is not a minute old.
        let rates = prometheus.query(&query.replace("[1m]", "[4s]")).expect(query);
        assert!(rates.iter().all(|rate| (0.5..1.5).contains(rate)), "{query}: {rates:?}");
        println!(
            "    [simulator] p99 {long:.3} s and {short:.4} s; GPU time per second {rates:.2?}"
        );
    }
}
