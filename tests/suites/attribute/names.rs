//! The names and places that sites have in a report.

use gpu_timed::{gpu_timed, span};

use crate::{calls, rows, shapes::block_on};

#[track_caller]
fn assert_called_once(names: &[&str]) {
    for name in names {
        assert_eq!(calls(&format!("attribute::names::{name}")), 1, "{name}");
    }
}

#[gpu_timed]
fn r#loop() -> u32 {
    #[gpu_timed]
    fn nested() {}
    nested();
    line!() - 4
}

#[test]
fn a_function_has_its_module_file_and_line() {
    let line = r#loop();
    assert_called_once(&["loop", "nested"]);
    let row = &rows("attribute::names::loop")[0];
    assert_eq!((row.file.as_str(), row.line), (file!(), line));
}

struct Model<T, const N: usize>(T);

impl<T, const N: usize> Model<T, N> {
    #[gpu_timed]
    fn new<U>(inner: T, _: U) -> Self {
        Self(inner)
    }

    #[gpu_timed]
    async fn later(&self) {}
}

trait Layer<X> {
    fn forward(&self) {}

    #[gpu_timed]
    fn by_default(&self) {}
}

impl<T> Layer<u8> for Model<T, 2> {
    #[gpu_timed]
    fn forward(&self) {}
}

mod elsewhere {
    #[gpu_timed::gpu_timed]
    impl super::Model<u8, 2> {
        pub fn apart(&self) {}
    }

    #[gpu_timed::gpu_timed]
    impl<T> super::Layer<u8> for &Vec<T> {
        fn forward(&self) {}
    }
}

#[test]
fn a_method_has_its_self_type_without_generics() {
    let model = Model::<u8, 2>::new(0, "");
    block_on(model.later());
    model.forward();
    model.by_default();
    model.apart();
    (&&vec![0]).forward();
    assert_called_once(&["Model::new", "Model::later", "Model::forward", "Layer::by_default"]);
    assert_called_once(&["elsewhere::Model::apart", "elsewhere::Vec::forward"]);
}

#[async_trait::async_trait]
trait Service {
    async fn serve(&self);
}

struct Before;
struct After;

#[gpu_timed]
#[async_trait::async_trait]
impl Service for Before {
    async fn serve(&self) {
        let _span = span!("inside Before");
    }
}

#[async_trait::async_trait]
#[gpu_timed]
impl Service for After {
    async fn serve(&self) {
        let _span = span!("inside After");
    }
}

#[test]
fn async_trait_has_its_work_timed_and_not_its_boxing() {
    for (service, name) in [(&Before as &dyn Service, "Before"), (&After, "After")] {
        let method = format!("attribute::names::{name}::serve");
        let future = service.serve();
        assert_eq!(calls(&method), 0);
        block_on(future);
        assert_eq!(calls(&method), 1);

        let report = gpu_timed::snapshot();
        let name_of = |node: usize| &report.functions[report.tree[node].function].name;
        let inner = (0..report.tree.len()).find(|&node| *name_of(node) == format!("inside {name}"));
        assert_eq!(report.tree[inner.unwrap()].parent.map(name_of), Some(&method));
    }
}

#[test]
fn a_given_name_is_any_constant_string() {
    const NAME: &str = "from a constant";

    #[gpu_timed(name = concat!("from ", "concat"))]
    fn named() {
        let _span = span!(NAME);
    }
    named();
    assert_eq!([calls("from concat"), calls(NAME)], [1, 1]);
}
