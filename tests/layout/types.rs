//! Types that have grown too large.

use std::collections::{BTreeMap, BTreeSet};

use syn::{Item, ItemStruct};

use crate::{
    modules::{Crate, absolute},
    paths::implemented_type,
};

pub const MAX_FIELDS: usize = 16;
pub const MAX_FILES: usize = 4;
/// A command's flags and a stored layout have the fields that they must have.
const EXEMPT_DERIVES: [&str; 3] = ["Parser", "Args", "Archive"];

pub fn with_too_many_fields(parsed: &Crate) -> Vec<String> {
    let mut found = Vec::new();
    for module in parsed.modules.values() {
        for item in &module.items {
            if let Item::Struct(item) = item
                && item.fields.len() > MAX_FIELDS
                && !is_exempt(item)
            {
                let (name, count, file) = (&item.ident, item.fields.len(), module.file.display());
                found.push(format!("{name} has {count} fields, over {MAX_FIELDS}: {file}"));
            }
        }
    }
    found
}

fn is_exempt(item: &ItemStruct) -> bool {
    let lists = item.attrs.iter().filter_map(|it| it.meta.require_list().ok());
    let mut derived =
        lists.filter(|it| it.path.is_ident("derive")).flat_map(|it| it.tokens.clone());
    derived.any(|token| EXEMPT_DERIVES.contains(&token.to_string().as_str()))
}

/// Implementations of traits do not count.
pub fn in_too_many_files(parsed: &Crate) -> Vec<String> {
    let mut files = BTreeMap::<_, BTreeSet<_>>::new();
    for (location, module) in &parsed.modules {
        let is_inherent = |item: &&Item| matches!(item, Item::Impl(it) if it.trait_.is_none());
        for written in module.items.iter().filter(is_inherent).filter_map(implemented_type) {
            // A type that a macro defines is known only by its name.
            let path = parsed.definition(&absolute(location, &written)).unwrap_or(written);
            files.entry(path.join("::")).or_default().insert(module.file.display().to_string());
        }
    }
    files.retain(|_, files| files.len() > MAX_FILES);
    let describe = |(name, files): (String, BTreeSet<String>)| {
        let list = String::from_iter(files.iter().map(|file| format!("\n    {file}")));
        format!("{name} is implemented in {} files, over {MAX_FILES}:{list}", files.len())
    };
    files.into_iter().map(describe).collect()
}
