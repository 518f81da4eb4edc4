//! `gpu-timed clean` removes finished run folders, and nothing else.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use gpu_timed_tests::{apply, case};

use crate::desk::Desk;
use crate::run::start;

const MARKER: &str = ".gpu-timed-run";

fn finished_run(desk: &Desk) -> PathBuf {
    desk.stdout("run -- true");
    let is_run = |path: &PathBuf| path.file_name().unwrap().to_string_lossy().starts_with('2');
    let folder = desk.list("runs").into_iter().rfind(is_run).unwrap();
    for own in ["run.log", "report.json", "node-1-a.gpu-timed.json", ".gpu-timed-a1B2c3.tmp"] {
        fs::write(folder.join(own), "").unwrap();
    }
    folder
}

fn edit_marker(folder: &Path, edit: impl Fn(&str) -> String) {
    fs::write(folder.join(MARKER), edit(&fs::read_to_string(folder.join(MARKER)).unwrap()))
        .unwrap();
}

fn is_root() -> bool {
    // SAFETY: `geteuid` takes nothing and cannot fail.
    unsafe { libc::geteuid() == 0 }
}

#[apply(case)]
fn only_finished_run_folders_go() {
    let desk = Desk::new();
    assert!(desk.stdout("clean").contains("no run folders"));
    desk.refuses("clean --dir missing", &["missing: No such file"]);
    fs::rename(finished_run(&desk), desk.path("runs/baseline")).unwrap();
    desk.write("runs/mine/report.json", "").write("runs/file", "");
    desk.write(&format!("runs/other/{MARKER}"), "finished\n");
    let kept = desk.list("runs");
    let finished = finished_run(&desk);

    assert_eq!(desk.stdout("clean --dry-run").matches("would remove").count(), 1);
    assert!(finished.join("run.log").exists());
    assert_eq!(desk.stdout("clean --with-checkpoints").matches("removed").count(), 1);
    assert_eq!(desk.list("runs"), kept);
}

#[apply(case)]
fn checkpoints_stay_unless_told_otherwise_and_no_link_is_followed() {
    let desk = Desk::new();
    desk.write("outside/precious", "data").stdout("run --dir elsewhere -- true");
    let [saved, linking] = [(); 2].map(|()| finished_run(&desk));
    fs::write(saved.join("last.ckpt"), "weights").unwrap();
    fs::create_dir(linking.join("inner")).unwrap();
    symlink(desk.path("outside"), linking.join("link")).unwrap();
    symlink(desk.path("outside"), linking.join("inner/link")).unwrap();
    let target = desk.list("elsewhere").remove(0);
    let link = desk.path("runs").join(target.file_name().unwrap());
    symlink(&target, &link).unwrap();

    assert_eq!(desk.stdout("clean").matches("holds saved files").count(), 2);
    assert!(saved.join("last.ckpt").exists() && saved.join("run.log").exists());
    desk.stdout("clean --with-checkpoints");
    assert_eq!(desk.list("runs"), [link]);
    assert!(desk.path("outside/precious").exists() && target.join(MARKER).exists());
}

#[apply(case)]
fn a_live_run_stays_even_if_the_command_around_it_was_killed() {
    let desk = Desk::new();
    let mut child = start(desk.command(&["run", "--", "sh", "-c", "echo ready; exec cat"]));
    let _keeps_the_program_alive = child.stdin.take();
    assert!(desk.stdout("clean").contains("still running"));
    let marker = desk.list("runs")[0].join(MARKER);
    let knows_both = || fs::read_to_string(&marker).unwrap().matches("\npid ").count() == 2;
    assert!((0..3_000).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        knows_both()
    }));
    child.kill().and_then(|()| child.wait()).unwrap();
    assert!(desk.stdout("clean").contains("still running"));
}

#[apply(case)]
fn a_killed_run_goes_unless_it_ran_on_another_machine() {
    let desk = Desk::new();
    let [here, there] = [(); 2].map(|()| finished_run(&desk));
    edit_marker(&here, |text| text.replace("finished\n", ""));
    edit_marker(&there, |text| text.replace("finished\n", "").replace("place ", "place far"));
    assert!(desk.stdout("clean").contains("another machine"));
    assert_eq!(desk.list("runs"), [there]);
}

#[apply(case)]
fn a_runs_age_is_that_of_its_newest_file() {
    let desk = Desk::new();
    let [old, touched] = [(); 2].map(|()| finished_run(&desk));
    let files = [&old, &touched].into_iter().flat_map(|folder| fs::read_dir(folder).unwrap());
    for file in files.map(|it| it.unwrap().path()).filter(|it| *it != touched.join("run.log")) {
        File::open(file)
            .unwrap()
            .set_modified(SystemTime::now() - Duration::from_secs(3 * 86_400))
            .unwrap();
    }
    desk.stdout("clean --older-than 2d");
    assert_eq!(desk.list("runs"), [touched]);
}

/// Only root can give a folder away, and only others can be refused one.
#[apply(case)]
fn a_folder_that_may_not_be_removed_stops_nothing() {
    let desk = Desk::new();
    let [guarded, _plain] = [(); 2].map(|()| finished_run(&desk));
    let (code, words) = if is_root() {
        chown(&guarded, Some(65_534), None).unwrap();
        (0, "another user's")
    } else {
        fs::set_permissions(&guarded, Permissions::from_mode(0o555)).unwrap();
        (1, "not removed: Permission denied")
    };
    let printed = desk.call(&["clean"]);
    fs::set_permissions(&guarded, Permissions::from_mode(0o755)).unwrap();
    assert!(printed.code == Some(code) && (printed.stdout + &printed.stderr).contains(words));
    assert_eq!(desk.list("runs"), [guarded]);
}
