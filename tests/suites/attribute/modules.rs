//! The attribute on an inline `mod`.

use gpu_timed::gpu_timed;

use crate::{calls, rows, shapes::block_on};

macro_rules! module_of_fragments {
    ($($item:item)*) => {
        #[gpu_timed]
        mod fragments { $($item)* }
    };
}

module_of_fragments! {
    pub struct Unit;
    pub fn function() -> Unit { Unit }
    impl Unit { pub fn method(&self) {} }
}

#[gpu_timed(label = "outer", memory = false)]
mod layers {
    #![allow(dead_code)]
    //! Inner attributes stay first.

    use gpu_timed::gpu_timed;
    pub use std::{cmp::max, fmt::Debug};

    pub struct Layer {
        pub index: u8,
    }
    pub struct Sized<const N: usize>;
    pub const FIRST: Layer = Layer { index: 0 };
    pub static CALLBACK: fn() -> u8 = free;
    pub type Hook = fn();

    unsafe extern "C" {
        pub safe fn abs(value: i32) -> i32;
    }

    macro_rules! twice {
        ($value:expr) => {
            $value * 2
        };
    }

    pub fn free() -> u8 {
        twice!(1 + 1)
    }

    pub async fn later() -> Sized<{ 1 + 1 }> {
        Sized
    }

    pub const fn constant() -> u8 {
        1
    }

    #[cfg(target_arch = "x86_64")]
    #[unsafe(naked)]
    pub extern "C" fn naked() {
        std::arch::naked_asm!("ret")
    }

    #[gpu_timed(skip)]
    pub fn skipped() {}

    #[gpu_timed(label = "own")]
    pub fn labelled() {}

    pub trait Step {
        fn step(&self);
        fn provided(&self) {}
    }

    impl Step for Layer {
        fn step(&self) {}
    }

    #[gpu_timed(label = self.index)]
    impl Layer {
        pub fn forward(&self) {}

        #[gpu_timed(skip)]
        pub fn index(&self) {}
    }

    #[gpu_timed(skip)]
    impl Layer {
        pub fn in_a_skipped_impl(&self) {}
    }

    pub mod nested {
        pub fn deep() {}
    }

    #[gpu_timed(skip)]
    pub mod skipped {
        pub fn deep() {}
    }
}

#[test]
fn it_covers_functions_impls_and_nested_modules_and_honours_skip() {
    use layers::{Layer, Step};

    let layer = Layer { index: 7 };
    assert_eq!([layers::free(), layers::constant(), layers::max(1, 2)], [4, 1, 2]);
    assert_eq!(format!("{:?}", &layers::abs(-1) as &dyn layers::Debug), "1");
    block_on(layers::later());
    for function in [layers::skipped, layers::labelled, layers::nested::deep, layers::skipped::deep]
    {
        function();
    }
    for method in
        [Layer::step, Layer::provided, Layer::forward, Layer::index, Layer::in_a_skipped_impl]
    {
        method(&layer);
    }

    let all = gpu_timed::snapshot().functions;
    let mut timed: Vec<(&str, &str, u64)> = Vec::new();
    for row in &all {
        if let Some(name) = row.name.strip_prefix("attribute::modules::layers::") {
            timed.push((name, row.label.as_deref().unwrap_or_default(), row.calls));
        }
    }
    timed.sort_unstable();
    let expected = [
        ("Layer::forward", "7", 1),
        ("Layer::step", "outer", 1),
        ("free", "outer", 1),
        ("labelled", "own", 1),
        ("later", "outer", 1),
        ("nested::deep", "outer", 1),
    ];
    assert_eq!(timed, expected);
}

#[test]
fn an_impl_keeps_the_modules_options_that_it_does_not_set() {
    #[gpu_timed(label = "from the module")]
    mod model {
        pub struct Model;

        #[gpu_timed::gpu_timed(memory = false)]
        impl Model {
            #[gpu_timed::gpu_timed(name = "modules::merged")]
            pub fn forward(&self) {}
        }
    }
    model::Model.forward();
    assert_eq!(rows("modules::merged")[0].label.as_deref(), Some("from the module"));
}

#[test]
fn its_items_may_come_from_a_macro() {
    fragments::function().method();
    assert_eq!(calls("attribute::modules::fragments::function"), 1);
    assert_eq!(calls("attribute::modules::fragments::Unit::method"), 1);
}
