//! Adds reports up and takes them apart again.
//!
//! Each struct of the model says once, field by field, how it does both. So a new field does not
//! compile until it has its rule.

mod accounts;
pub(crate) mod labels;
mod launched;
mod report;
mod rows;
pub(crate) mod since;
mod times;
mod tree;

use super::Report;
use super::arithmetic::combine_entry;
pub(crate) use super::arithmetic::{Op, Sum, sum_by_key, total};

/// A report to add or take away, and the index in the result of each of its rows. Several rows may
/// share an index. What belongs to a row without one is left out.
pub(crate) type Term<'a> = (Op, &'a Report, &'a [Option<usize>]);

/// Builds a `Self` from two, each field by the method of [`Op`] that it is listed under. The fields
/// after `..` are given as they are.
macro_rules! by_rules {
    ($own:ident, $op:ident, $other:ident; $($rule:ident: $($field:ident)*;)* $(.. $($given:ident)*)?) => {
        Self { $($($field: $op.$rule($own.$field, &$other.$field),)*)* $($($given,)*)? }
    };
}

/// For a struct that needs nothing but those rules.
macro_rules! sum_by_rules {
    ($type:ty { $($rules:tt)* }) => {
        impl Sum for $type {
            fn combine(self, op: Op, other: &Self) -> Self {
                super::by_rules!(self, op, other; $($rules)*)
            }
        }
    };
}
use {by_rules, sum_by_rules};
