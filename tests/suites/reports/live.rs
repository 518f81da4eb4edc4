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
use gpu_timed_tests::{Gpu, Rows, Running, Scenario, Setting, apply, case, figure, simulator};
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

fn serve_example() {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    fs::write("draft", listener.local_addr().unwrap().to_string()).unwrap();
    fs::rename("draft", "address").unwrap();
    example::serve(listener).unwrap();
}

/// Starts a program that calls [`serve_example`], and returns the loopback address that it serves.
fn start(program: fn()) -> (Running, String) {
    let mut running = Scenario::new(program).simulated().limit(Duration::from_secs(180)).spawn();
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
    let (mut running, address) = start(serve_example);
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

    /// The answer's series with this `label`, or with none, once there is one.
    fn value(&self, query: &str, label: Option<&str>) -> Option<f64> {
        let mut promtool = Command::new("promtool");
        promtool.args(["query", "instant", "--format=json", &self.url, query]);
        let printed = Printed::from(promtool.output().expect("promtool is installed"));
        assert!(!printed.stderr.contains("bad_data"), "{query}: {printed:?}");
        let series: Vec<Value> = serde_json::from_str(&printed.stdout).ok()?;
        let found = series.iter().find(|it| it["metric"]["label"].as_str() == label)?;
        found["value"][1].as_str()?.parse().ok().filter(|value: &f64| value.is_finite())
    }

    fn wait_for_scrapes(&self, running: &mut Running, label: &str, count: u32) {
        let scrapes = "count_over_time(gpu_timed_gpu_seconds_total[5m])";
        running.wait_until(|_| {
            thread::sleep(Duration::from_millis(500));
            self.value(scrapes, Some(label)) >= Some(count.into())
        });
    }
}

/// The manual's queries of a metric, each over `range` in place of its own, since a test is short.
fn manuals_queries(metric: &str, range: &str) -> Vec<String> {
    let blocks = include_str!("../../../docs/production.md").split("```promql\n").skip(1);
    let queries = blocks.map(|block| block.split("```").next().unwrap());
    let over_range = |query: &str| {
        let parts = Vec::from_iter(query.split(['[', ']']).step_by(2));
        parts.join(&format!("[{range}]"))
    };
    queries.filter(|query| query.contains(metric)).map(over_range).collect()
}

#[apply(case)]
#[ignore = "needs Prometheus and promtool"]
fn prometheus_scrapes_the_example_and_answers_the_manuals_queries() {
    let (mut running, address) = start(serve_example);
    let prometheus = Prometheus::scraping(&address);
    prometheus.wait_for_scrapes(&mut running, "long", 20);
    let of_both =
        |query: &str| ["long", "short"].map(|it| prometheus.value(query, Some(it)).expect(query));

    let [long, short] = of_both(&manuals_queries("_bucket", "1m")[0]);
    assert!(long > 0.2 && long <= 1.0 && short > 0.002 && short < long, "{long} and {short}");
    let busy = manuals_queries("gpu_seconds_total", "4s");
    assert!(!busy.is_empty());
    for query in busy {
        // Each worker has its stream nearly all the time.
        let rates = of_both(&query);
        assert!(rates.iter().all(|rate| (0.5..1.5).contains(rate)), "{query}: {rates:?}");
        println!(
            "    [simulator] p99 {long:.3} s and {short:.4} s; GPU time per second {rates:.2?}"
        );
    }
}

/// Beside the example's workers: requests of one call of 3 ms and 31 of 30 µs, which leak 64 KiB each.
fn serve_uneven_requests_under_a_budget() {
    gpu_timed::set_budget(0.001);
    simulator::set(Setting::RecordTime(Duration::from_micros(2)));
    thread::spawn(|| {
        let gpu = Gpu::new().on_new_stream();
        loop {
            // The calls are queued before any runs, so that a busy host leaves no gaps in them.
            let hold = gpu.hold();
            for call in 0..32 {
                let _span = span!("op", stream = gpu.stream, label = "uneven");
                gpu.spin_us(if call == 0 { 3_000 } else { 30 });
            }
            drop(hold);
            std::mem::forget(gpu.stream.alloc_zeros::<u8>(64 << 10).unwrap());
            gpu.synchronize();
            thread::sleep(Duration::from_millis(5));
        }
    });
    serve_example();
}

#[apply(case)]
#[ignore = "needs Prometheus and promtool"]
fn under_a_budget_the_manuals_queries_give_the_truth() {
    let (mut running, address) = start(serve_uneven_requests_under_a_budget);
    let prometheus = Prometheus::scraping(&address);
    prometheus.wait_for_scrapes(&mut running, "uneven", 130);
    let of_op = |query: &str| prometheus.value(query, Some("uneven")).expect(query);

    // Calls are counted exactly, so their rate gives the truth however quick the machine is.
    let calls = of_op("rate(gpu_timed_calls_total[30s])");
    let left_out = of_op(r#"rate(gpu_timed_untimed_calls_total{reason="sampled_out"}[30s])"#);
    let timed = 1.0 - left_out / calls;
    assert!(timed < 0.5, "the budget had no need to choose: {timed} of the calls were timed");
    let requests = calls / 32.0;

    // One call in 32 is long, though far more of the timed ones are, since each follows a pause.
    let p99 = &manuals_queries("_bucket", "30s")[0];
    let [p99, p95] = [of_op(p99), of_op(&p99.replace("0.99", "0.95"))];
    assert!((2e-3..=5e-3).contains(&p99) && (20e-6..=50e-6).contains(&p95), "{p99} and {p95}");
    figure(format!("simulator: {timed:.3} of the calls timed, p99 {p99:.4} s, p95 {p95:.6} s"));

    let busy = manuals_queries("gpu_seconds_total", "30s");
    assert!(!busy.is_empty());
    for query in busy {
        let ratio = of_op(&query) / (requests * (3_000.0 + 31.0 * 30.0) / 1e6);
        assert!((0.75..1.25).contains(&ratio), "{query}: {ratio} × the truth");
        figure(format!("simulator: GPU time per second is {ratio:.3} × the truth"));
    }
    for query in manuals_queries("memory_in_use_bytes", "30s") {
        let bytes_per_s = prometheus.value(&query, None).expect(&query);
        let ratio = bytes_per_s / (requests * f64::from(64 << 10));
        assert!((0.8..1.2).contains(&ratio), "{query}: {ratio} × the truth");
        figure(format!("simulator: the leak is {ratio:.3} × the truth"));
    }
}
