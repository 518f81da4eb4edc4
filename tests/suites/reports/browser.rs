//! The HTML page in headless Chromium, which is `chromium` on the path or else `$CHROMIUM`.

use std::process::Command;

use gpu_timed_tests::{apply, case};
use serde_json::{Value, json};

use crate::crowded::layers;
use crate::desk::{Desk, Printed};
use crate::hostile::{NAMES, hostile_report};
use crate::made_up::{Edit, MIB, MS, US, gpu_row, h100, memory, nested};

/// Opens the page of the reports in `job`, runs `probe` in it, and returns what that returns.
fn ask(desk: &Desk, probe: &str, flags: &[&str]) -> Value {
    let watch = "<script>const faults = [];\
        for (const kind of ['error', 'securitypolicyviolation']) addEventListener(kind, () => faults.push(kind), true);\
        const all = (selector) => [...document.querySelectorAll(selector)];\
        const texts = (selector) => all(selector).map((it) => it.textContent.trim());</script></head>";
    let report = format!(
        "<script>addEventListener('load', () => {{ const answer = (() => {{ {probe} }})();\
         const bytes = new TextEncoder().encode(JSON.stringify({{ answer, faults }}));\
         document.body.textContent = 'ANSWER' + [...bytes].join(' ') + 'ANSWER'; }});</script></body>"
    );
    let page = desk.stdout("show job --format html");
    desk.write("page.html", page.replace("</head>", watch).replace("</body>", &report));

    let mut browser = Command::new(std::env::var_os("CHROMIUM").unwrap_or("chromium".into()));
    browser.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
    ]);
    browser.args([
        "--disable-background-networking",
        "--disable-component-update",
        "--window-size=1300,900",
    ]);
    // SAFETY: `geteuid` takes nothing and cannot fail.
    if unsafe { libc::geteuid() } == 0 {
        browser.arg("--no-sandbox");
    }
    browser.arg(format!("--user-data-dir={}", desk.path("profile").display())).args(flags);
    browser.arg("--dump-dom").arg(format!("file://{}", desk.path("page.html").display()));
    let printed = Printed::from(browser.output().expect("Chromium is installed"));
    let numbers = printed.stdout.split("ANSWER").nth(1).unwrap_or_else(|| panic!("{printed:?}"));
    let bytes =
        Vec::from_iter(numbers.split(' ').map(|it| it.parse::<u8>().expect("the probe ran")));
    let mut result: Value = serde_json::from_slice(&bytes).unwrap();
    assert_eq!(result["faults"], json!([]));
    result["answer"].take()
}

fn job() -> Desk {
    let desk = Desk::new();
    for (rank, factor) in [1, 1, 3].into_iter().enumerate() {
        let step = gpu_row("step", &[factor * 10 * MS]).with(memory("pool", 8 * MIB, MIB));
        let report = nested(&[
            (None, step),
            (Some(0), gpu_row("gemm", &[factor * 5 * MS])),
            (Some(0), gpu_row("norm", &[factor * 100 * US; 20]).with(memory("pool", 900 << 10, 1))),
        ]);
        desk.save(&format!("job/{rank}.json"), &report.on_rank(rank));
    }
    desk
}

#[apply(case)]
#[ignore = "needs Chromium"]
fn the_page_sorts_zooms_and_fetches_nothing() {
    let probe = "
        const sort = (heading) => {
            all('.sortable th button').find((it) => it.textContent === heading).click();
            return texts('.sortable td:first-child').join(' ');
        };
        const widths = () => all('.gpu > .flame button')
            .map((it) => Math.round(100 * it.offsetWidth / it.parentElement.offsetWidth));
        const click = () => (all('.flame button')[1].click(), widths());
        return {
            sections: all('section').map((it) => it.id),
            orders: ['calls', 'mean', 'mean', 'peak mem', 'peak mem', 'function'].map(sort),
            flame: [widths(), click(), click()],
            stragglers: all('.straggler').map((it) => it.closest('table').rows[0].cells[it.cellIndex].textContent),
            drawn: all('figure path').filter((it) => it.getBBox().height > 0).length,
            fetched: performance.getEntriesByType('resource').length + all('[src], [href]:not([href^=data])').length,
        };";
    let expected = json!({
        "sections": ["flame", "functions", "ranks", "distributions", "memory"],
        "orders": [
            "norm step gemm", "step gemm norm", "norm gemm step",
            "step norm gemm", "norm step gemm", "gemm norm step",
        ],
        "flame": [[100, 50, 20], [100, 100, 0], [100, 50, 20]],
        "stragglers": ["rank 2", "rank 2", "rank 2"],
        "drawn": 3,
        "fetched": 0,
    });
    assert_eq!(ask(&job(), probe, &[]), expected);
}

#[apply(case)]
#[ignore = "needs Chromium"]
fn the_flame_graph_switches_to_host_time() {
    let desk = Desk::new();
    desk.save("job/0.json", &h100("server-batch-32-kernels"));
    let probe = "
        const sample = () => all('.flame button').filter((it) => it.offsetWidth > 0 && it.textContent === 'Scheduler::sample')
            .map((it) => Math.round(100 * it.offsetWidth / it.parentElement.offsetWidth));
        const graphs = () => all('.flame').filter((it) => it.offsetWidth > 0).length;
        return [sample(), graphs(), (all('#flame input')[1].click(), sample()), graphs()];";
    assert_eq!(ask(&desk, probe, &[]), json!([[], 1, [41, 1], 1]));
}

#[apply(case)]
#[ignore = "needs Chromium"]
fn the_page_follows_the_systems_theme_and_its_own_switch() {
    let probe = "
        const red = (colour) => Number(colour.match(/\\d+/)[0]);
        const theme = () => {
            const style = getComputedStyle(document.body);
            return red(style.color) > red(style.backgroundColor) ? 'dark' : 'light';
        };
        return [theme(), (all('#theme')[0].click(), theme())];";
    assert_eq!(
        ask(&job(), probe, &["--blink-settings=preferredColorScheme=1"]),
        json!(["light", "dark"])
    );
    assert_eq!(
        ask(&job(), probe, &["--blink-settings=preferredColorScheme=0"]),
        json!(["dark", "light"])
    );
}

#[apply(case)]
#[ignore = "needs Chromium"]
fn a_name_is_text_in_the_browser() {
    let desk = Desk::new();
    // Past eight processes, the ranks are drawn another way.
    (0..9).for_each(|rank| {
        _ = desk.save(&format!("job/{rank}.json"), &hostile_report().on_rank(rank))
    });
    let probe = "return {
        hacked: document.title === 'hacked', foreign: all('img, main script, [onerror]').length,
        labels: texts('.sortable .name i').slice(3, 8), strips: all('#ranks svg').length,
    };";
    let expected =
        json!({ "hacked": false, "foreign": 0, "labels": NAMES[3..8], "strips": NAMES.len() });
    assert_eq!(ask(&desk, probe, &[]), expected);
}

#[apply(case)]
#[ignore = "needs Chromium"]
fn five_hundred_rows_fold_under_their_sites_and_can_be_searched() {
    let desk = Desk::new();
    desk.save("job/0.json", &layers(50));
    let probe = "
        const shown = (selector) => all(selector).filter((it) => it.offsetHeight > 0).map((it) => it.dataset.text);
        const rows = () => shown('.sortable tbody tr');
        const search = (text) => {
            Object.assign(all('#search')[0], { value: text }).dispatchEvent(new Event('input'));
            return rows();
        };
        const toggle = () => (all('.site input')[0].click(), rows().length);
        const folded = rows().length;
        const opened = toggle();
        all('.sortable th button').find((it) => it.textContent === 'function').click();
        const sorted = rows().slice(0, 4);
        return {
            counts: [folded, opened, toggle()], sorted,
            label: search('ATTENTION [17]'),
            site: [search('attention'), shown('#distributions figure'), all('.gpu > .flame button:not(.unmatched)').length],
            nothing: [search('zebra'), all('#nothing')[0].hidden, search('').length],
            card: texts('.figures dd')[1],
            flameIsOnTheFirstScreen: all('.flame')[0].getBoundingClientRect().bottom < 450,
            screens: document.body.scrollHeight < 3 * innerHeight,
        };";
    let name = |end: &str| format!("engine::models::llama::{end}");
    let attention = name("attention (50 labels)");
    let expected = json!({
        "counts": [11, 61, 11],
        "sorted": [attention, name("attention [0]"), name("attention [1]"), name("attention [2]")],
        "label": [attention, name("attention [17]")],
        "site": [[attention], [attention], 1],
        "nothing": [[], false, 11],
        "card": format!("28.0%{attention}"),
        "flameIsOnTheFirstScreen": true,
        "screens": true,
    });
    assert_eq!(ask(&desk, probe, &[]), expected);
}
