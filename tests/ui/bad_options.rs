use gpu_timed::gpu_timed;

#[gpu_timed(lable = 1)]
fn unknown() {}

#[gpu_timed(every = 2, every = 3)]
fn repeated() {}

#[gpu_timed(memory)]
fn without_a_value() {}

#[gpu_timed("attention")]
fn without_a_key() {}

#[gpu_timed(every = 2 label = 1)]
fn without_a_comma() {}

#[gpu_timed(every = 0)]
fn never() {}

#[gpu_timed(name = "")]
fn empty_name() {}

#[gpu_timed(name = 7)]
fn numeric_name() {}

#[gpu_timed(memory = "off")]
fn memory_in_quotes() {}

#[gpu_timed(crate = "profiler")]
fn crate_in_quotes() {}

#[gpu_timed(skip = 3)]
fn skip_with_a_value() {}

#[gpu_timed(skip, label = 1)]
fn skip_and_more() {}

fn main() {}
