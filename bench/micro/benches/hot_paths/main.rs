//! What the broker does for each batch and each request, one step at a time and without real I/O.
//!
//! `cargo bench --workspace --bench hot_paths -- validate` runs those with that in their names.

mod index;
mod journal;
mod mailboxes;
mod records;
mod requests;
mod responses;
mod validation;

use criterion::Criterion;

/// As in the broker.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let criterion = &mut Criterion::default().configure_from_args();
    validation::bench(criterion);
    requests::bench(criterion);
    responses::bench(criterion);
    index::bench(criterion);
    journal::bench(criterion);
    mailboxes::bench(criterion);
    criterion.final_summary();
}
