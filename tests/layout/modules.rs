//! A crate's tree of modules, and the lookup of names in it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use syn::{Expr, Item, ItemMod, Lit};

use crate::paths::{ItemPath, imports, is_test_only, item_attributes, item_name};

/// Imports may refer to each other, so a lookup follows only so many.
const MAX_IMPORT_DEPTH: u8 = 8;

pub struct Crate {
    /// By their paths from the root, whose own is empty.
    pub modules: BTreeMap<ItemPath, Module>,
}

#[derive(Default)]
pub struct Module {
    pub file: PathBuf,
    /// All but its submodules.
    pub items: Vec<Item>,
    defined: BTreeSet<String>,
    imported: BTreeMap<String, ItemPath>,
    globs: Vec<ItemPath>,
}

impl Crate {
    pub fn parse(root: &Path) -> Crate {
        let mut parsed = Crate { modules: BTreeMap::from([Default::default()]) };
        parsed.add(&[], root, root.parent().unwrap(), parse_file(root));
        parsed
    }

    /// `dir` holds the files of the module's submodules.
    fn add(&mut self, path: &[String], file: &Path, dir: &Path, items: Vec<Item>) {
        self.module_mut(path).file = file.into();
        for item in items.into_iter().filter(|item| !is_test_only(item_attributes(item))) {
            if let Some(name) = item_name(&item) {
                if item_attributes(&item).iter().any(|it| it.path().is_ident("macro_export")) {
                    self.module_mut(&[]).imported.insert(name.clone(), join(path, &name));
                }
                self.module_mut(path).defined.insert(name);
            }
            let module = self.module_mut(path);
            if let Item::Use(item) = &item {
                for (name, source) in imports(&item.tree) {
                    match name {
                        Some(name) => _ = module.imported.insert(name, absolute(path, &source)),
                        None => module.globs.push(absolute(path, &source)),
                    }
                }
            }
            match item {
                Item::Mod(child) => self.add_submodule(path, file, dir, child),
                item => module.items.push(item),
            }
        }
    }

    fn add_submodule(&mut self, parent: &[String], file: &Path, dir: &Path, child: ItemMod) {
        let name = child.ident.to_string();
        let (path, own_dir) = (join(parent, &name), dir.join(&name));
        if let Some((_, items)) = child.content {
            return self.add(&path, file, &own_dir, items);
        }
        if let Some(given) = path_attribute(&child) {
            let file = file.with_file_name(given);
            return self.add(&path, &file, file.parent().unwrap(), parse_file(&file));
        }
        let flat = own_dir.with_extension("rs");
        let file = if flat.exists() { flat } else { own_dir.join("mod.rs") };
        self.add(&path, &file, &own_dir, parse_file(&file));
    }

    fn module_mut(&mut self, path: &[String]) -> &mut Module {
        self.modules.entry(path.into()).or_default()
    }

    /// Where the item at an absolute path is defined. `None` for another crate's.
    pub fn definition(&self, path: &[String]) -> Option<ItemPath> {
        self.resolve(path, MAX_IMPORT_DEPTH)
    }

    fn resolve(&self, path: &[String], depth: u8) -> Option<ItemPath> {
        let depth = depth.checked_sub(1)?;
        path.iter().try_fold(Vec::new(), |parent, name| {
            let module = self.modules.get(&parent)?;
            if module.defined.contains(name) {
                return Some(join(&parent, name));
            }
            match module.imported.get(name) {
                Some(source) => self.resolve(source, depth),
                None => module.globs.iter().find_map(|it| self.resolve(&join(it, name), depth)),
            }
        })
    }

    /// The top-level module, or the item of the root file, that an absolute path leads into.
    pub fn top_level_of(&self, path: &[String]) -> Option<String> {
        let (root, name) = (&self.modules[&Vec::new()], path.first()?);
        if root.defined.contains(name) {
            return Some(name.clone());
        }
        let has_it = |glob: &&ItemPath| self.definition(&join(glob, name)).is_some();
        let source = root.imported.get(name).or_else(|| root.globs.iter().find(has_it))?;
        // `use anyhow::anyhow` leads to itself.
        self.top_level_of(source.get(..1).filter(|first| first[0] != *name)?)
    }

    /// Whether `name` in `module` can only be the root's, through a chain of `use super::*`.
    pub fn is_from_root(&self, module: &[String], name: &str) -> bool {
        let Some(own) = self.modules.get(module).filter(|_| !module.is_empty()) else {
            return module.is_empty();
        };
        let mut ancestors = own.globs.iter().filter(|it| it.len() < module.len());
        !own.defined.contains(name)
            && !own.imported.contains_key(name)
            && ancestors.any(|it| self.is_from_root(it, name))
    }
}

/// `path`, as written in `module`, from the crate's root.
pub fn absolute(module: &[String], path: &[String]) -> ItemPath {
    let mut absolute = module.to_vec();
    for segment in path {
        match segment.as_str() {
            "crate" => absolute.clear(),
            "super" => _ = absolute.pop(),
            "self" => {}
            _ => absolute.push(segment.clone()),
        }
    }
    absolute
}

fn join(path: &[String], name: &str) -> ItemPath {
    [path, &[name.to_owned()]].concat()
}

fn parse_file(file: &Path) -> Vec<Item> {
    let text = fs::read_to_string(file).unwrap_or_else(|it| panic!("{}: {it}", file.display()));
    let parsed = syn::parse_file(&text).unwrap_or_else(|it| panic!("{}: {it}", file.display()));
    if is_test_only(&parsed.attrs) { Vec::new() } else { parsed.items }
}

fn path_attribute(module: &ItemMod) -> Option<String> {
    let attribute = module.attrs.iter().find(|it| it.path().is_ident("path"))?;
    let Expr::Lit(value) = &attribute.meta.require_name_value().ok()?.value else { return None };
    if let Lit::Str(text) = &value.lit { Some(text.value()) } else { None }
}
