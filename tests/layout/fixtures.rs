//! Small crates that show that each rule can fail.

use std::fs;

use crate::{cycles, modules::Crate, types};

/// What `rule` says of a crate whose root is `lib.rs`.
fn report(rule: fn(&Crate) -> Vec<String>, files: &[(&str, &str)]) -> String {
    let dir = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let report = rule(&Crate::parse(&dir.path().join("lib.rs"))).join("\n");
    report.replace(&format!("{}/", dir.path().display()), "")
}

/// `a` uses `b`, and `b` has this code.
fn cycles_with(code: &str) -> String {
    let root = "mod a; mod b; pub use a::A as Renamed; pub use a::inner::*; fn relay() { a::f() }";
    let a = "pub struct A(crate::b::B); pub mod inner { pub struct Inner; } \
             #[macro_export] macro_rules! exported { () => {} }";
    report(cycles::find, &[("lib.rs", root), ("a.rs", a), ("b/mod.rs", code)])
}

#[test]
fn a_cycle_is_reported_with_a_file_for_each_edge() {
    let expected = "cycle a -> b -> a
    a -> b: a.rs uses crate::b::B
    b -> a: b/mod.rs uses super::a::A";
    assert_eq!(cycles_with("use super::a::A;"), expected);
}

#[test]
fn every_way_to_reach_a_sibling_counts() {
    for code in [
        "use crate::{b::B, a::{self}};",
        "use crate::a;",
        "fn f() -> Vec<crate::a::A> {}",
        "mod deep { fn f() { super::super::a::f() } }",
        "fn f() { assert!(vec![crate::a::f()].is_empty()) }",
        "macro_rules! m { () => { use $crate::{b, a::A}; } }",
        "#[arg(value_parser = crate::a::f)] struct B;",
        "use crate::Renamed;",
        "use crate::Inner;",
        "use crate::relay;",
        "fn f() { crate::exported!() }",
        "use super::*; mod deep { use super::*; struct B(Renamed); }",
    ] {
        assert!(cycles_with(code).starts_with("cycle a -> b -> "), "{code}");
    }
}

#[test]
fn tests_and_lookalikes_make_no_cycle() {
    for code in [
        "#[cfg(test)] mod tests { use crate::a::A; }",
        "impl B { #[cfg(test)] fn f(_: crate::a::A) {} }",
        "mod a {} mod deep { use super::a; }",
        "use super::*; struct Renamed; fn f(a: Renamed) { drop(a) }",
        "/// See [`crate::a`].\nfn f() { other::a::f() }",
    ] {
        assert_eq!(cycles_with(code), "", "{code}");
    }
}

#[test]
fn a_struct_with_too_many_fields_is_reported() {
    let report = |derive: &str, count: usize| {
        let code = format!("#[derive({derive})] struct Wide({});", "u8,".repeat(count));
        report(types::with_too_many_fields, &[("lib.rs", &code)])
    };
    assert_eq!(report("Debug", types::MAX_FIELDS), "");
    assert!(report("Debug", types::MAX_FIELDS + 1).starts_with("Wide has 17 fields"));
    assert_eq!(report("Debug, clap::Args", types::MAX_FIELDS + 1), "");
}

#[test]
fn a_type_in_too_many_files_is_reported() {
    let report = |last: &str| {
        let files = [
            ("lib.rs", "mod a; mod b; mod c; mod d; mod e; pub use a::Log;"),
            ("a.rs", "pub struct Log; impl Log {}"),
            ("b.rs", "impl crate::Log {}"),
            ("c.rs", "use super::a::Log as Other; impl Other {}"),
            ("d.rs", "use crate::a::*; impl Log {}"),
            ("e.rs", last),
        ];
        report(types::in_too_many_files, &files)
    };
    assert!(report("impl crate::a::Log {}").starts_with("a::Log is implemented in 5 files"));
    assert_eq!(report("struct Log; impl Log {}"), "");
    assert_eq!(report("impl Default for crate::Log {}"), "");
}
