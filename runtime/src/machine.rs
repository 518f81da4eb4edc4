//! Describes this machine, as far as that can be done without starting CUDA.

use std::{env, fs};

use crate::{
    driver::{DriverError, device},
    report::{Device, Machine},
};

/// The devices are listed only if CUDA has started.
pub(crate) fn describe() -> Machine {
    let devices = (0..device::count().unwrap_or(0)).filter_map(|index| describe_device(index).ok());
    Machine {
        driver: device::driver_version().ok().map(|(major, minor)| format!("{major}.{minor}")),
        devices: devices.collect(),
        ..describe_host()
    }
}

/// Makes no driver call.
pub(crate) fn describe_host() -> Machine {
    Machine {
        host: host_name(),
        os: Some(operating_system()),
        cpu: field("/proc/cpuinfo", "model name", ':')
            .or_else(|| env::var("PROCESSOR_IDENTIFIER").ok()),
        rustc: option_env!("GPU_TIMED_RUSTC_VERSION").map(str::to_owned),
        gpu_timed: Some(env!("CARGO_PKG_VERSION").to_owned()),
        cuda_visible_devices: env::var_os("CUDA_VISIBLE_DEVICES")
            .map(|list| list.to_string_lossy().into_owned()),
        ..Machine::default()
    }
}

pub(crate) fn describe_device(index: u32) -> Result<Device, DriverError> {
    Ok(Device {
        index,
        name: device::name(index)?,
        compute_capability: device::compute_capability(index)?,
        total_bytes: device::total_bytes(index)?,
        peak_bytes_per_s: device::peak_bytes_per_s(index),
    })
}

#[cfg(unix)]
pub(crate) fn host_name() -> String {
    let mut name: [u8; 256] = [0; 256];
    // SAFETY: the length leaves the buffer's last zero in place.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    std::ffi::CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}

#[cfg(not(unix))]
pub(crate) fn host_name() -> String {
    env::var("COMPUTERNAME").unwrap_or_default()
}

pub(crate) fn program_name() -> String {
    let path = env::current_exe().unwrap_or_default();
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn operating_system() -> String {
    let name =
        field("/etc/os-release", "PRETTY_NAME", '=').unwrap_or_else(|| env::consts::OS.to_owned());
    match fs::read_to_string("/proc/sys/kernel/osrelease") {
        Ok(kernel) => format!("{name}, Linux {}, {}", kernel.trim(), env::consts::ARCH),
        Err(_) => format!("{name}, {}", env::consts::ARCH),
    }
}

/// The value on the first line of `file` that reads `key`, `separator`, value.
fn field(file: &str, key: &str, separator: char) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(separator));
    let (_, value) = fields.find(|(name, _)| name.trim() == key)?;
    Some(value.trim().trim_matches('"').to_owned())
}
