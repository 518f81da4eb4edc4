//! Report files as editors and shells leave them, and files that are no reports.

use std::fs::File;

use gpu_timed_tests::{apply, case};
use serde_json::{Value, json};

use crate::desk::{Desk, lines_of};
use crate::made_up::{Edit, MS, gpu_row, report};

/// Both files are kept unchanged for good: every release must read them.
pub const VERSION_1: &str = include_str!("../../fixtures/version-1.json");
const VERSION_1_BARE: &str = include_str!("../../fixtures/version-1-bare.json");

/// Asserts that `read` has everything in `kept`, whatever fields have been added since.
fn assert_holds(read: &Value, kept: &Value) {
    match (read, kept) {
        (_, Value::Object(fields)) => {
            fields.iter().for_each(|(key, it)| assert_holds(&read[key], it))
        }
        (Value::Array(read), Value::Array(kept)) if read.len() == kept.len() => {
            read.iter().zip(kept).for_each(|(read, kept)| assert_holds(read, kept));
        }
        // serde_json can misread a float's last digit.
        _ if kept.is_f64() => {
            assert!((read.as_f64().unwrap() / kept.as_f64().unwrap() - 1.0).abs() < 1e-12);
        }
        _ => assert_eq!(read, kept),
    }
}

#[apply(case)]
fn version_1_reads_back_with_every_field() {
    let read = Desk::new().write("v1.json", VERSION_1).json("v1.json");
    assert_eq!(read["functions"][0]["gpu"]["total_ns"], 36_266_495);
    assert_holds(&read, &serde_json::from_str(VERSION_1).unwrap());
}

#[apply(case)]
fn a_released_report_of_each_mode_reads_back_whole_and_opens_in_every_format() {
    for mode in ["events", "kernels", "budget", "merged"] {
        let path = format!("{}/fixtures/4f0fb29-{mode}.json", env!("CARGO_MANIFEST_DIR"));
        let (kept, desk) = (std::fs::read_to_string(path).unwrap(), Desk::new());
        assert_holds(
            &desk.write("r.json", &kept).json("r.json"),
            &serde_json::from_str(&kept).unwrap(),
        );
        for format in ["table", "tree", "md", "csv", "html", "prom"] {
            assert!(desk.stdout(&format!("show r.json --format {format}")).contains("attention"));
        }
    }
}

#[apply(case)]
fn each_of_the_h100s_reports_reads_back_whole_and_opens_in_every_format() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/h100");
    let files = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = Vec::from_iter(files.filter(|path| path.is_file()));
    assert!(files.len() >= 7);
    for file in files {
        let (kept, desk) = (std::fs::read_to_string(file).unwrap(), Desk::new());
        let report: Value = serde_json::from_str(&kept).unwrap();
        assert_holds(&desk.write("r.json", &kept).json("r.json"), &report);
        let root = report["tree"][0]["function"].as_u64().unwrap() as usize;
        let name = report["functions"][root]["name"].as_str().unwrap().rsplit("::").next().unwrap();
        for format in ["table", "tree", "md", "csv", "html", "prom"] {
            assert!(desk.stdout(&format!("show r.json --format {format}")).contains(name));
        }
        assert!(desk.screen(&report).lines().count() <= 50);
    }
}

#[apply(case)]
fn version_1_needs_only_its_basic_fields() {
    let desk = Desk::new();
    desk.write("a.json", VERSION_1_BARE).write("b.json", VERSION_1_BARE);
    let row =
        ["app::step", "10", "1", "18.0 ms", "100.0%", "18.0 ms", "2.00 ms", "2.50 ms", "90.0 µs"];
    assert_eq!(lines_of(&desk.stdout("show a.json"), "app::step")[0][..9], row);
    let merged = desk.json("a.json b.json");
    assert_eq!(merged["functions"][0]["gpu"]["mean_ns"], 2 * MS);
    assert!(merged["functions"][0]["gpu"]["p95_ns"].as_u64().unwrap().abs_diff(2_500_000) < 25_000);
    assert_eq!(merged["notes"][0]["kind"], "no_histogram");
}

#[apply(case)]
fn a_report_reads_the_same_however_it_was_saved() {
    let plain = report(&[gpu_row("größe::𝑓", &[MS])]);
    let pretty = serde_json::to_string_pretty(&plain).unwrap();
    let crlf = pretty.replace('\n', "\r\n");
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    let unknown = pretty.replace("\"calls\":", "\"new\": { \"a\": [1, \"]\\\"\"] }, \"calls\":");
    let variants: [Vec<u8>; 9] = [
        format!("\u{feff}{plain}").into(),
        utf16(&format!("\u{feff}{crlf}\r\n"), u16::to_le_bytes),
        utf16(&format!("\u{feff}{pretty}"), u16::to_be_bytes),
        utf16(&pretty, u16::to_le_bytes),
        crlf.into(),
        format!("\n\t{pretty}\n\n").into(),
        unknown.replacen('{', "{ \"later\": null,", 1).into(),
        pretty.replace(": 1000000,", ": 1e6,").replace(": 1,", ": 1.0,").into(),
        pretty.replace('ö', "\\u00f6").into(),
    ];
    let desk = Desk::new();
    let expected = desk.save("plain.json", &plain).json("plain.json");
    assert_eq!(expected["functions"][0]["name"], "größe::𝑓");
    for (at, variant) in variants.iter().enumerate() {
        assert_eq!(desk.write("variant", variant).json("variant"), expected, "variant {at}");
    }
}

#[apply(case)]
fn a_bad_file_exits_2_and_names_the_file_and_the_cause() {
    let good = report(&[gpu_row("größe", &[MS])]);
    let text = good.to_string();
    let edited = |changes: Value| good.clone().with(changes).to_string().into_bytes();
    let deep = text.replacen('{', &format!("{{\"x\":{}{},", "[".repeat(200), "]".repeat(200)), 1);
    let cases: [(Vec<u8>, &str); 14] = [
        (vec![], "empty"),
        (b"\xef\xbb\xbf \r\n".into(), "empty"),
        (text.as_bytes()[..text.len() / 2].into(), "cut off"),
        (text.as_bytes()[..=text.find('ö').unwrap()].into(), "cut off"),
        (deep.into(), "too deeply nested: the limit is 128"),
        ("[".repeat(1_000_000).into(), "too deeply nested"),
        (edited(json!({ "version": 2, "functions": "changed" })), "version 2, newer"),
        (edited(json!({ "version": "1" })), "\"version\" must be"),
        (edited(json!({ "format": "other" })), "not a gpu-timed report"),
        (b"[1]".into(), "not a gpu-timed report"),
        (b"name,calls\n".into(), "not a gpu-timed report"),
        (text.replace("\"line\":1", "\"line\":-1").into(), "line 1 column"),
        (text.repeat(2).into(), "trailing characters"),
        (text.chars().map(|latin1| latin1 as u8).collect(), "neither UTF-8 nor UTF-16"),
    ];
    let desk = Desk::new();
    desk.save("good.json", &good);
    for (bytes, cause) in cases {
        desk.write("bad.json", bytes).refuses("show good.json bad.json", &["bad.json: ", cause]);
        desk.refuses("diff good.json bad.json", &["bad.json: ", cause]);
    }
    File::create(desk.path("huge.json")).unwrap().set_len(1 << 30).unwrap();
    desk.refuses("show huge.json", &["huge.json: too large", "128 MiB"]);
    desk.refuses("show missing.json", &["missing.json: No such file"]);
}
