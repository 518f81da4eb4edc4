//! The `gpu-timed` command. Its code is in the library's `command` folder, beside what it uses.

fn main() -> std::process::ExitCode {
    gpu_timed::__command::main()
}
