//! Reads a JSON report as editors and shells leave it, or says what is wrong with it.

use std::io::Read;
use std::{borrow::Cow, fmt};

use serde_json::Value;

use crate::report::{Report, paths::Paths};

const MAX_MIB: u64 = 128;
const MAX_DEPTH: usize = 128;
/// Enough to tell a checkpoint from JSON without reading it all.
const PREVIEW_BYTES: u64 = 4096;

const ENCODING: &str = "the text is neither UTF-8 nor UTF-16; save it as UTF-8";
const NOT_JSON: &str = "not a gpu-timed report: it is not a JSON object";
const CUT_OFF: &str = "the file is cut off before the end of its JSON";

pub(super) type ReadError = Box<dyn std::error::Error>;

fn invalid(cause: impl fmt::Display) -> ReadError {
    format!("not a valid report: {cause}").into()
}

fn explain(error: serde_json::Error) -> ReadError {
    match error.classify() {
        serde_json::error::Category::Eof => CUT_OFF.into(),
        serde_json::error::Category::Data => invalid(error),
        _ => format!("not valid JSON: {error}").into(),
    }
}

/// `known_len` is the size if there is one, and 0 for a pipe.
pub(super) fn read(source: impl Read, known_len: u64) -> Result<Report, ReadError> {
    const MAX_BYTES: u64 = MAX_MIB << 20;
    let too_large = || format!("too large: the limit for a report is {MAX_MIB} MiB").into();
    if known_len > MAX_BYTES {
        return Err(too_large());
    }
    let mut source = source.take(MAX_BYTES + 1);
    let mut bytes: Vec<u8> = Vec::new();
    source.by_ref().take(PREVIEW_BYTES).read_to_end(&mut bytes)?;
    let is_padding =
        |byte: &&u8| byte.is_ascii_whitespace() || b"\0\xef\xbb\xbf\xfe\xff".contains(byte);
    if bytes.iter().find(|byte| !is_padding(byte)).is_some_and(|byte| !b"{[".contains(byte)) {
        return Err(NOT_JSON.into());
    }
    source.read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(too_large());
    }
    parse(decode(&bytes)?.trim_start_matches('\u{feff}'))
}

fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, &'static str> {
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, ..] => return Err(ENCODING),
        [0xff, 0xfe, ..] | [_, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, _, ..] => u16::from_be_bytes,
        _ => {
            return str::from_utf8(bytes)
                .map(Cow::Borrowed)
                .map_err(|error| error.error_len().map_or(CUT_OFF, |_| ENCODING));
        }
    };
    let units = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(unit));
    String::from_utf16(&units).map(Cow::Owned).map_err(|_| match units.last() {
        Some(0xd800..0xdc00) => CUT_OFF,
        _ => ENCODING,
    })
}

fn parse(text: &str) -> Result<Report, ReadError> {
    /// Read first, since a newer version may change everything else.
    #[derive(serde::Deserialize)]
    struct Header {
        format: Option<Value>,
        version: Option<Value>,
    }

    if text.trim().is_empty() {
        return Err("the file is empty".into());
    } else if is_too_deep(text) {
        return Err(format!("too deeply nested: the limit is {MAX_DEPTH} levels").into());
    } else if !text.trim_start().starts_with('{') {
        return Err(NOT_JSON.into());
    }
    let header: Header = serde_json::from_str(text).map_err(explain)?;
    if header.format.is_none_or(|format| format != Report::FORMAT) {
        return Err(r#"not a gpu-timed report: no "format": "gpu-timed""#.into());
    }
    match header.version.as_ref().and_then(Value::as_f64) {
        Some(version) if version == f64::from(Report::VERSION) => {}
        Some(version) if version > f64::from(Report::VERSION) => {
            let newer =
                format!("newer than the version {} that this gpu-timed reads", Report::VERSION);
            return Err(
                format!("the report is version {version}, {newer}; update gpu-timed").into()
            );
        }
        _ => return Err(invalid(r#""version" must be the number 1"#)),
    }

    let mut report: Report = serde_json::from_str(text).or_else(|error| {
        // Tools that hold every number as a float write 1000000 back as 1e6 or 1000000.0.
        let retried = error
            .to_string()
            .contains("floating point")
            .then(|| serde_json::from_value(with_integers(serde_json::from_str(text).ok()?)).ok());
        retried.flatten().ok_or_else(|| explain(error))
    })?;
    check_indices(&report)?;
    let all_times = report.functions.iter_mut().flat_map(|row| [&mut row.gpu, &mut row.host]);
    for times in all_times.flatten().filter(|times| times.mean_ns == 0) {
        times.mean_ns = times.total_ns.checked_div(times.count).unwrap_or(0);
    }
    report.add_missing_estimates();
    Ok(report)
}

/// serde_json has a limit too, but not inside the fields that it skips.
fn is_too_deep(text: &str) -> bool {
    let (mut depth, mut in_string) = (0_usize, false);
    let mut bytes = text.bytes();
    while depth <= MAX_DEPTH
        && let Some(byte) = bytes.next()
    {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'{' | b'[', false) => depth += 1,
            (b'}' | b']', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    depth > MAX_DEPTH
}

fn with_integers(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(with_integers).collect(),
        Value::Object(fields) => fields.into_iter().map(|(k, v)| (k, with_integers(v))).collect(),
        _ => match value.as_f64().filter(|float| value.is_f64() && float.fract() == 0.0) {
            Some(float) if float.abs() < i64::MAX as f64 => Value::from(float as i64),
            _ => value,
        },
    }
}

fn check_indices(report: &Report) -> Result<(), ReadError> {
    let (rows, members) = (report.functions.len(), report.members());
    let mut parts = report.functions.iter().flat_map(|row| &row.by_process);
    let fault = if report.tree.iter().any(|node| node.function >= rows) {
        r#"a "function" in "tree" is not an index into "functions""#
    } else if Paths::new(report).0.len() < report.tree.len() {
        r#"a "parent" in "tree" is out of range, or part of a cycle"#
    } else if report.kernels.iter().flatten().any(|kernel| kernel.function >= Some(rows)) {
        r#"a "function" in "kernels" is not an index into "functions""#
    } else if members.iter().flat_map(|it| it.accounts.rows()).any(|row| row >= rows) {
        r#"a "function" or a "path" is not an index into "functions""#
    } else if parts.any(|part| part.process >= report.processes.len()) {
        r#"a "process" in "by_process" is not an index into "processes""#
    } else {
        return Ok(());
    };
    Err(invalid(fault))
}
