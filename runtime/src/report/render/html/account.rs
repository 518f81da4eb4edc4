//! Each device's time as one bar.

use super::super::account::{PARTS, accounts, in_words, percentages};
use super::markup::percent_of;
use crate::report::view::View;

pub(super) fn render(view: &View) -> String {
    let mut out = String::new();
    for account in accounts(view) {
        let (gpu, parts) = (&account.gpu, account.gpu.parts());
        out += &format!(
            "<div class=\"account\"><span>{}</span><div title=\"{}\">",
            account.title,
            in_words(gpu)
        );
        for ((name, ns), percent) in PARTS.iter().zip(parts).zip(percentages(parts)) {
            let width = percent_of(ns, gpu.window_ns);
            out += &format!(
                "<span class=\"{name}\" style=\"width:{width:.2}%\">{name} {percent}%</span>"
            );
        }
        out += "</div></div>\n";
    }
    out
}
