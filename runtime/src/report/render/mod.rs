//! A report as text: one file for each format, and a few for what they share.

mod account;
mod columns;
mod coverage;
mod csv;
pub(crate) mod escape;
mod findings;
pub(crate) mod formats;
mod growth;
mod html;
mod json;
pub(crate) mod kernel_name;
mod kernels;
mod lanes;
mod launch_links;
pub(crate) mod markdown;
mod memory;
mod prometheus;
pub(crate) mod screen;
mod shared_modules;
pub(crate) mod sheet;
pub(crate) mod tables;
pub(crate) mod terminal;
pub(crate) mod text;
mod trace;
pub(crate) mod units;
pub(crate) mod words;

pub(crate) use formats::{Format, render};
