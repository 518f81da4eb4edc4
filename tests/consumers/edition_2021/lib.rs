//! The attribute's tests of function shapes, in edition 2021.

#![cfg(test)]
#![deny(warnings)]

#[path = "../../suites/attribute/shapes/mod.rs"]
mod shapes;
