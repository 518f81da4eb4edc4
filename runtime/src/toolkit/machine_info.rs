//! The machine's description, with its devices, and as text.

use std::fmt;

use super::{cuda, figures::gib};
use crate::{
    machine,
    report::{Device, Machine, render::escape::printable},
};

/// What a result was measured on: the OS, the CPU, the versions of rustc, this crate and the driver,
/// the devices and `CUDA_VISIBLE_DEVICES`. What cannot be read is absent.
///
/// It starts CUDA in order to list the devices, and creates no context.
///
/// ```
/// let machine = gpu_timed::machine_info();
/// println!("{machine}");
/// assert_eq!(machine.devices.len(), gpu_timed::device::count());
/// ```
#[must_use]
pub fn machine_info() -> Machine {
    if cuda::check().is_err() {
        return machine::describe_host();
    }
    // A driver that finds no device still has a version.
    let _ = cuda::start();
    machine::describe()
}

/// One `name: value` line for each fact.
impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let known = |value: &Option<String>| printable(value.as_deref().unwrap_or("unknown"));
        writeln!(f, "host: {}", printable(&self.host))?;
        writeln!(f, "os: {}", known(&self.os))?;
        writeln!(f, "cpu: {}", known(&self.cpu))?;
        writeln!(f, "rustc: {}", known(&self.rustc))?;
        writeln!(f, "gpu-timed: {}", known(&self.gpu_timed))?;
        match &self.driver {
            Some(version) => writeln!(f, "driver: CUDA {}", printable(version))?,
            None => writeln!(f, "driver: none")?,
        }
        if self.devices.is_empty() {
            writeln!(f, "devices: none")?;
        }
        for device in &self.devices {
            writeln!(f, "device {}: {device}", device.index)?;
        }
        match &self.cuda_visible_devices {
            Some(list) => write!(f, "CUDA_VISIBLE_DEVICES: {list:?}"),
            None => write!(f, "CUDA_VISIBLE_DEVICES: not set"),
        }
    }
}

/// The name, the compute capability and the size.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, (major, minor)) = (printable(&self.name), self.compute_capability);
        write!(f, "{name}, compute capability {major}.{minor}, {}", gib(self.total_bytes))
    }
}
