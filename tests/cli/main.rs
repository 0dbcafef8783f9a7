//! End-to-end tests: the shipped binary, against modelled trees and the stand-in drivers.

mod examples;
mod support;
