//! The macros behind gpu-timed.
