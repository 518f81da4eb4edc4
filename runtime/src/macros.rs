//! The macros as users see them. This crate's features choose what they expand to.

/// Records the GPU time and the memory peak of each call of a function.
///
/// It goes on a `fn` (free, method, default trait method, `async`), on an `impl` block or on an
/// inline `mod`. Write it above any other macro's attribute.
///
/// ```
/// use gpu_timed::gpu_timed;
///
/// #[gpu_timed(label = values.len(), bytes = 4 * values.len())]
/// fn sum(values: &[f32]) -> f32 {
///     values.iter().sum()
/// }
///
/// assert_eq!(sum(&[1.0, 2.0]), 3.0);
/// ```
///
/// | option | meaning |
/// |---|---|
/// | `name = "…"` | replaces the default name, `module::[Type::]function` |
/// | `stream = expr` | the stream to time on; borrowed, not moved |
/// | `label = expr` | any `Display` value; each label gets a row, up to 256 for a function |
/// | `memory = false` | time only |
/// | `every = N` | time one call in N; all calls are counted |
/// | `skip_first = N` | the first N calls count as warm-up |
/// | `flops = expr`, `bytes = expr` | the work of this call, as any primitive number |
/// | `crate = path` | where gpu-timed is, if it was renamed or re-exported |
/// | `skip` | leaves out one item of an annotated `impl` or `mod` |
///
/// Expressions can use the function's arguments. They are evaluated as the call starts, and only
/// while recording is on. Without `stream`, the call is timed on the first argument that the body
/// mentions and that is a [`StreamSource`](crate::StreamSource) or a `&CudaStream`.
///
/// On an `impl` block it times every method that is not `const`. A method's own options replace
/// the block's, one by one. On a `mod` it does the same for the functions, `impl` blocks and inline
/// modules inside.
///
/// ```
/// use gpu_timed::gpu_timed;
///
/// struct Layer { index: usize }
///
/// #[gpu_timed(label = self.index)]
/// impl Layer {
///     fn forward(&self, x: f32) -> f32 { x * 2.0 }
///
///     #[gpu_timed(skip)]
///     fn index(&self) -> usize { self.index }
/// }
///
/// let layer = Layer { index: 3 };
/// assert_eq!((layer.forward(1.0), layer.index()), (2.0, 3));
/// ```
#[doc(inline)]
pub use crate::span::private::gpu_timed;

/// Times the rest of a block: the span ends when the [`Span`](crate::Span) that this returns drops.
///
/// The name is a constant string. After it come the options of [`#[gpu_timed]`](macro@gpu_timed):
/// `stream`, `label`, `memory`, `every`, `skip_first`, `flops` and `bytes`.
///
/// ```
/// use gpu_timed::span;
///
/// for layer in 0..4 {
///     let span = span!("layer", label = layer, memory = false);
///     let was_cached = layer == 2;
///     if was_cached {
///         span.discard();
///     }
/// }
/// ```
///
/// Bind it to a name such as `_span`: `let _ = span!(…)` ends it at once.
#[macro_export]
macro_rules! span {
    ($($name_and_options:tt)*) => {
        $crate::__private::span!($crate $($name_and_options)*)
    };
}

/// The stream of a value from cuda-core, or from any version or fork of cudarc or candle, as an
/// `Option<`[`Stream`](crate::Stream)`>`.
///
/// It expands in your crate, so it needs no feature of this one. It borrows its argument, which is
/// one of these or a reference to one:
///
/// | from | types |
/// |---|---|
/// | cudarc 0.14 and later | `Arc<CudaStream>`, `CudaSlice`, and views if `DeviceSlice` is in scope |
/// | candle 0.9 and later | `Tensor`, `Device`, `CudaDevice`; `None` when not on a CUDA device |
/// | cuda-core 0.5, and so cutile | `Arc<Stream>` |
///
/// ```
/// use cudarc::driver::CudaSlice;
/// use gpu_timed::{Stream, StreamSource, gpu_timed, stream_of};
///
/// #[gpu_timed(stream = stream_of!(weights))]
/// fn normalise(weights: &mut CudaSlice<f32>) { /* launch a kernel */ }
///
/// struct Model { weights: Option<CudaSlice<f32>> }
///
/// impl StreamSource for Model {
///     fn gpu_stream(&self) -> Option<Stream> {
///         stream_of!(self.weights.as_ref()?)
///     }
/// }
///
/// assert!(Model { weights: None }.gpu_stream().is_none());
/// ```
///
/// The result owns a share of the stream. A stream is known by its type's path,
/// `…::driver::safe::core::CudaStream` or `cuda_core::runtime::Stream`, and is trusted to give handles
/// that it keeps alive. Another type with the same methods gives `None`, and a note that names it.
#[macro_export]
macro_rules! stream_of {
    ($value:expr $(,)?) => {
        // A `match` keeps temporaries alive, and keeps `$value` out of reach of the imports.
        match &$value {
            value => $crate::__stream_of!(value),
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __stream_of {
    (@peel $value:expr) => {
        $crate::__private::any_version::Peel($value).__gpu_timed_peel()
    };
    ($value:ident) => {{
        use $crate::__private::any_version::Peeled as _;
        let (value, of_device, of_buffer, of_tensor);
        let device = {
            use $crate::__private::any_version::PassThrough as _;
            value = $crate::__stream_of!(@peel $crate::__stream_of!(@peel $crate::__stream_of!(@peel $value)));
            of_device = value.cuda_stream();
            of_buffer = $crate::__stream_of!(@peel &of_device).stream();
            of_tensor = $crate::__stream_of!(@peel &of_buffer).device();
            let device = $crate::__stream_of!(@peel &of_tensor);
            // Asked first, since `as_cuda_device` allocates its error.
            if device.is_cuda() { device.as_cuda_device().ok() } else { ::core::option::Option::None }
        };
        device.and_then(|device| {
            use $crate::__private::any_version::WithoutCuda as _;
            let stream = $crate::__private::any_version::share(&device.cuda_stream());
            // SAFETY: the closures call the methods that `of_binding` asks for.
            unsafe {
                $crate::__private::any_version::of_binding(
                    stream,
                    |stream| (stream.cu_stream().cast(), stream.context().cu_ctx().cast()),
                    |stream| $crate::__private::any_version::erase(&stream.context()),
                )
            }
        })
    }};
}
