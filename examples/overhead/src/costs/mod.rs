//! Measures each cost that the simulator charges, on the GPU and on the simulator side by side.

mod device;
mod host;

use gpu_timed_tests::{Driver, Gpu, Scenario};

use crate::parts::{output_of, source};

pub fn run(driver: &Driver) {
    let measure = |driver: &Driver| output_of(Scenario::new(measure_all), driver);
    let measured = measure(driver);
    let simulated = measure(&Driver::Simulator);
    println!("\nWhat the driver costs, on {}", source(driver));
    println!("{:<64}{:>12}{:>22}", "", "measured", "simulator, costs=on");
    for (name, value) in figures(&measured) {
        let assumed = figures(&simulated).find(|(other, _)| *other == name);
        println!("  {name:<62}{value:>12}{:>22}", assumed.map_or("", |(_, value)| value));
    }
}

fn figures(printed: &str) -> impl Iterator<Item = (&str, &str)> {
    printed.lines().filter_map(|line| line.split_once('\t'))
}

fn measure_all() {
    let gpu = Gpu::new();
    host::measure(&gpu);
    device::measure(&gpu);
}

fn print_figure(name: &str, value: f64) {
    println!("{name}\t{value:.0}");
}
