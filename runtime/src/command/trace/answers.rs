//! Follows a trace, from its request to each process's answer or the reason that there is none.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::super::{Failure, inputs, marker, merge::copies::join_copies, read::read};
use super::posts::{Post, post_all};
use crate::mailbox;
use crate::report::{Report, ranks::process_name};

/// How long first answers are waited for: in any case, and while none has come or one is missed.
const SHORTEST_WAIT: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// Besides its trace, a process tries for 2 s to start and waits up to 10 s for its records.
const WAIT_FOR_END: Duration = Duration::from_secs(15);

const SILENT: &str = "gave no answer, and may have been killed or frozen";
const LAPSED: &str = "stopped tracing while this command was suspended";
const NOBODY: &str = "no program answered. It must be yours, have this in GPU_TIMED_OUTPUT, and \
                      have made an annotated call under GPU_TIMED_KERNELS=standby";

/// Dropping it takes the request back.
pub(in super::super) struct Trace {
    length: Duration,
    began: Instant,
    posts: Vec<Post>,
    /// The processes whose files say that they run, and that have not answered, each with the likely cause.
    missed: Vec<(&'static str, Report)>,
    /// By the process's id, since one with outputs in several folders answers in each.
    answers: BTreeMap<OsString, Answer>,
}

struct Answer {
    file: PathBuf,
    start: Report,
    /// Whether its pid was alive here, which for a process on another machine it need not be.
    is_visible: bool,
    end: Option<Result<Report, &'static str>>,
}

impl Trace {
    pub fn ask(path: &Path, length: Duration) -> Result<Self, Failure> {
        let mut running = inputs::find(&[path.to_owned()], &mut drop).unwrap_or_default();
        running.retain(|(file, report)| {
            report.process.next_in_ns.is_some() && !file.parent().is_some_and(marker::has_ended)
        });
        let posts = post_all(path, running.iter().map(|it| it.0.as_path()), length)?;
        let missed = running.into_iter().map(|(file, it)| (why_silent(&file, &it), it)).collect();
        Ok(Self { length, began: Instant::now(), posts, missed, answers: BTreeMap::new() })
    }

    /// Renews the request and reads what has come. Call it often, until it says that all is over.
    pub fn poll(&mut self) -> bool {
        let Self { posts, missed, answers, .. } = self;
        let (waited, has_lapsed) =
            (self.began.elapsed(), posts.iter().filter(|it| it.renew().is_err()).count() > 0);
        // Reading the answers of a large job takes long enough for the request to lapse.
        let load = |file: &Path| {
            let report = read(File::open(file).ok()?, 0).ok();
            posts.iter().for_each(|post| _ = post.renew());
            report
        };
        let files =
            posts.iter().flat_map(|it| it.0.read_dir()).flatten().flatten().map(|it| it.path());
        // A job that keeps starting processes must not keep us.
        for file in files.filter(|_| waited < LONGEST_WAIT) {
            if let Some(id) = file.file_stem().map(OsString::from)
                && !answers.contains_key(&id)
                && file.extension().is_some_and(|it| it == mailbox::START)
                && let Some(start) = load(&file)
            {
                let process_of = |it: &Report| it.process.copy.clone().map(|it| it.process_id);
                missed.retain(|it| process_of(&it.1) != process_of(&start));
                let is_visible = marker::may_be_alive(start.process.pid);
                answers.insert(id, Answer { file, start, is_visible, end: None });
            }
        }
        for answer in answers.values_mut().filter(|it| it.end.is_none()) {
            let is_gone = answer.is_visible && !marker::may_be_alive(answer.start.process.pid);
            answer.end = match load(&answer.file.with_extension(mailbox::END)) {
                None if has_lapsed => Some(Err(LAPSED)),
                None if is_gone => Some(Err("ended during the trace, and left no figures of it")),
                None if waited.saturating_sub(WAIT_FOR_END) > self.length => Some(Err(SILENT)),
                end => end.map(Ok),
            };
        }
        // A first answer that we had not yet read went with the request.
        missed.iter_mut().filter(|it| has_lapsed && it.0 == SILENT).for_each(|it| it.0 = LAPSED);
        let is_awaited =
            missed.iter().any(|it| it.0 == SILENT) || missed.len() + answers.len() == 0;
        waited > if is_awaited { LONGEST_WAIT } else { SHORTEST_WAIT }
            && answers.values().all(|answer| answer.end.is_some())
    }

    /// The stretch of all that traced, and a line for each problem, with the processes that had it.
    pub fn finish(self) -> (Option<Report>, Vec<String>) {
        let mut problems =
            Vec::from_iter(self.missed.iter().map(|it| (it.0.to_owned(), it.1.members())));
        let mut stretches: Vec<((), Report)> = Vec::new();
        for Answer { start, end, .. } in self.answers.into_values() {
            match end.unwrap_or(Err(SILENT)) {
                Err(why) => problems.push((why.to_owned(), start.members())),
                Ok(mut end) => {
                    let problem = end.notes.pop_if(|note| note.kind == mailbox::PROBLEM);
                    problems.extend(problem.map(|note| (note.text, start.members())));
                    // A process that refuses sends its first report again.
                    stretches.extend((end != start).then(|| ((), end.since(&start))));
                }
            }
        }
        problems.sort();
        let mut lines = Vec::from_iter(problems.chunk_by(|a, b| a.0 == b.0).map(|same| {
            let names = Vec::from_iter(same.iter().flat_map(|it| &it.1).map(process_name));
            format!("{} {}", names.join(", "), same[0].0)
        }));
        lines.extend((stretches.is_empty() && lines.is_empty()).then(|| NOBODY.to_owned()));
        let stretches = Vec::from_iter(join_copies(stretches).into_iter().map(|it| it.1));
        ((!stretches.is_empty()).then(|| inputs::joined(stretches)), lines)
    }
}

fn why_silent(file: &Path, report: &Report) -> &'static str {
    let lacks_cupti = report.notes.iter().any(|note| note.kind == "kernels_unavailable");
    if file.metadata().is_ok_and(|it| !mailbox::is_mine(&it)) {
        "could not trace: its output is another user's, and only that user can ask"
    } else if report.kernels.is_none() && report.process.traced_ns.is_none() && !lacks_cupti {
        "could not trace: it was not started with GPU_TIMED_KERNELS=standby"
    } else {
        SILENT
    }
}
