//! Turns a function's arguments and options, whatever their types, into a [`Call`].

use std::{fmt::Display, ops::Deref};

use super::{Arguments, Call, Named, NamedBy};
use crate::stream::StreamSource;

/// A value that holds a shared reference to a stream. The loan is a copy of that reference, so it
/// lasts for `'a` and leaves the value itself free to be moved or changed.
pub trait Lends<'a> {
    fn lend(&self, named_by: NamedBy) -> Named<'a>;
}

impl<'a, T: Lends<'a>> Lends<'a> for Option<T> {
    fn lend(&self, named_by: NamedBy) -> Named<'a> {
        self.as_ref().map_or(Named::Host, |it| it.lend(named_by))
    }
}

macro_rules! lends_through {
    ($($pointer:ty),*) => {$(
        impl<'a, T: Lends<'a>> Lends<'a> for $pointer {
            fn lend(&self, named_by: NamedBy) -> Named<'a> {
                T::lend(self, named_by)
            }
        }
    )*};
}

lends_through!(&T, &mut T);

/// An argument of any type. Method lookup follows `Deref` to the first of `Probe`, `Loan` and
/// `Other` whose bound the type meets.
pub struct Probe<'r, T>(Loan<'r, T>);
pub struct Loan<'r, T>(Other<'r, T>);
pub struct Other<'r, T>(&'r T);

impl<'r, T> Probe<'r, T> {
    #[inline]
    pub fn of(argument: &'r T) -> Self {
        Self(Loan(Other(argument)))
    }
}

impl<T: StreamSource> Probe<'_, T> {
    #[inline]
    pub fn __gpu_timed_offer(&self, arguments: &mut Arguments<'_>, name: &'static str) {
        arguments.offer(self.0.0.0, name);
    }
}

impl<'r, T> Deref for Probe<'r, T> {
    type Target = Loan<'r, T>;

    #[inline]
    fn deref(&self) -> &Loan<'r, T> {
        &self.0
    }
}

impl<'a, T: Lends<'a>> Loan<'_, T> {
    #[inline]
    pub fn __gpu_timed_offer(&self, arguments: &mut Arguments<'a>, name: &'static str) {
        arguments.weigh(self.0.0.lend(NamedBy::Argument), name);
    }
}

impl<'r, T> Deref for Loan<'r, T> {
    type Target = Other<'r, T>;

    #[inline]
    fn deref(&self) -> &Other<'r, T> {
        &self.0
    }
}

impl<T> Other<'_, T> {
    #[inline]
    pub fn __gpu_timed_offer(&self, arguments: &mut Arguments<'_>, _: &'static str) {
        arguments.offer_other(std::any::type_name::<T>);
    }
}

/// What `stream = …` accepts. `How` only keeps the two implementations apart.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not name a CUDA stream",
    label = "expected a stream, a buffer or another `StreamSource`",
    note = "write `stream = …` with an `Arc<CudaStream>`, a `&CudaStream` or a `CudaSlice`, or \
            implement `gpu_timed::StreamSource` for this type",
    note = "for another version of cudarc or candle, write `stream = gpu_timed::stream_of!(…)`"
)]
pub trait NamesStream<'a, How> {
    fn named(&self) -> Named<'a>;
}

pub enum Shared {}
pub enum Lent {}

impl<'a, T: StreamSource + ?Sized> NamesStream<'a, Shared> for T {
    #[inline]
    fn named(&self) -> Named<'a> {
        Named::owned(self, NamedBy::Option)
    }
}

impl<'a, T: Lends<'a>> NamesStream<'a, Lent> for T {
    #[inline]
    fn named(&self) -> Named<'a> {
        self.lend(NamedBy::Option)
    }
}

#[inline]
pub fn explicit<'a, How, T: NamesStream<'a, How> + ?Sized>(stream: &T) -> Named<'a> {
    stream.named()
}

#[diagnostic::on_unimplemented(
    message = "`flops` and `bytes` take a number, not `{Self}`",
    label = "write an integer or a float here"
)]
pub trait Amount {
    fn amount(&self) -> f64;
}

#[diagnostic::on_unimplemented(
    message = "`every` and `skip_first` take a number of calls, not `{Self}`",
    label = "write an integer here"
)]
pub trait Count {
    fn count(&self) -> u64;
}

macro_rules! numbers {
    ($($integer:ty),*; $($float:ty),*) => {
        $(#[diagnostic::do_not_recommend]
        impl Count for $integer {
            #[inline]
            fn count(&self) -> u64 {
                u64::try_from((*self).max(0)).unwrap_or(u64::MAX)
            }
        })*
        numbers!($($integer,)* $($float),*);
    };
    ($($number:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl Amount for $number {
            #[inline]
            fn amount(&self) -> f64 {
                *self as f64
            }
        }
    )*};
}

numbers!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize; f32, f64);

#[diagnostic::do_not_recommend]
impl<T: Amount> Amount for &T {
    fn amount(&self) -> f64 {
        T::amount(self)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Count> Count for &T {
    fn count(&self) -> u64 {
        T::count(self)
    }
}

// One method for each option. The prefix keeps the traits in the user's scope from capturing them.
impl<'label> Call<'_, 'label> {
    #[inline]
    pub fn __gpu_timed_label(self, label: &'label impl Display) -> Self {
        Self { label: Some(label), ..self }
    }

    #[inline]
    pub fn __gpu_timed_memory(mut self, memory: bool) -> Self {
        self.options.memory = memory;
        self
    }

    #[inline]
    pub fn __gpu_timed_every<T: Count>(mut self, calls: &T) -> Self {
        self.options.every = Some(calls.count().max(1));
        self
    }

    #[inline]
    pub fn __gpu_timed_skip_first<T: Count>(mut self, calls: &T) -> Self {
        self.options.skip_first = calls.count();
        self
    }

    #[inline]
    pub fn __gpu_timed_flops<T: Amount>(mut self, flops: &T) -> Self {
        self.options.flops = Some(flops.amount());
        self
    }

    #[inline]
    pub fn __gpu_timed_bytes<T: Amount>(mut self, bytes: &T) -> Self {
        self.options.bytes = Some(bytes.amount());
        self
    }
}
