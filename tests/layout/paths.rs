//! What an item is called, and the paths that it mentions.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use syn::{
    Attribute, ImplItem, Item, ItemUse, Type, UseTree, Visibility,
    visit::{self, Visit},
};

pub type ItemPath = Vec<String>;

/// For `#[cfg(test)]` and `#[cfg(all(test, ..))]`.
pub fn is_test_only(attributes: &[Attribute]) -> bool {
    let lists = attributes.iter().filter_map(|it| it.meta.require_list().ok());
    lists.filter(|list| list.path.is_ident("cfg")).any(|list| {
        let condition = list.tokens.to_string().replace(' ', "");
        condition == "test" || condition.starts_with("all(test,")
    })
}

pub fn item_attributes(item: &Item) -> &[Attribute] {
    match item {
        Item::Const(it) => &it.attrs,
        Item::Enum(it) => &it.attrs,
        Item::Fn(it) => &it.attrs,
        Item::Impl(it) => &it.attrs,
        Item::Macro(it) => &it.attrs,
        Item::Mod(it) => &it.attrs,
        Item::Static(it) => &it.attrs,
        Item::Struct(it) => &it.attrs,
        Item::Trait(it) => &it.attrs,
        Item::Type(it) => &it.attrs,
        Item::Use(it) => &it.attrs,
        _ => &[],
    }
}

pub fn item_name(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(it) => &it.ident,
        Item::Enum(it) => &it.ident,
        Item::Fn(it) => &it.sig.ident,
        Item::Macro(it) => it.ident.as_ref()?,
        Item::Mod(it) => &it.ident,
        Item::Static(it) => &it.ident,
        Item::Struct(it) => &it.ident,
        Item::Trait(it) => &it.ident,
        Item::Type(it) => &it.ident,
        _ => return None,
    };
    Some(name.to_string())
}

/// The type that an `impl` block is for.
pub fn implemented_type(item: &Item) -> Option<ItemPath> {
    let Item::Impl(block) = item else { return None };
    if let Type::Path(it) = &*block.self_ty { Some(segments(&it.path)) } else { None }
}

/// Each name that a `use` brings in, or `None` for a glob, with the path that it comes from.
pub fn imports(tree: &UseTree) -> Vec<(Option<String>, ItemPath)> {
    match tree {
        UseTree::Name(it) => vec![(Some(it.ident.to_string()), vec![it.ident.to_string()])],
        UseTree::Rename(it) => vec![(Some(it.rename.to_string()), vec![it.ident.to_string()])],
        UseTree::Glob(_) => vec![(None, Vec::new())],
        UseTree::Group(group) => group.items.iter().flat_map(imports).collect(),
        UseTree::Path(parent) => {
            let mut all = imports(&parent.tree);
            for (name, path) in &mut all {
                path.insert(0, parent.ident.to_string());
                if name.as_deref() == Some("self") {
                    *name = Some(parent.ident.to_string());
                }
            }
            all
        }
    }
}

/// As they are written, also within macro calls and attributes.
pub fn mentioned_in(item: &Item) -> Vec<ItemPath> {
    let mut collector = Collector(Vec::new());
    collector.visit_item(item);
    collector.0
}

fn segments(path: &syn::Path) -> ItemPath {
    path.segments.iter().map(|segment| segment.ident.to_string()).collect()
}

struct Collector(Vec<ItemPath>);

impl Collector {
    /// Tokens need not parse as Rust, so this takes any names that are joined by `::`.
    fn scan(&mut self, tokens: TokenStream, prefix: &[String]) {
        let (mut path, mut colons) = (Vec::new(), 0);
        for token in tokens {
            let continues = colons == 2 && !path.is_empty();
            match token {
                TokenTree::Punct(it) if it.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(name) if continues => path.push(name.to_string()),
                TokenTree::Group(group) if continues && group.delimiter() == Delimiter::Brace => {
                    self.scan(group.stream(), &std::mem::take(&mut path));
                }
                other => {
                    self.0.push(std::mem::take(&mut path));
                    match other {
                        TokenTree::Ident(name) => path = [prefix, &[name.to_string()]].concat(),
                        TokenTree::Group(group) => self.scan(group.stream(), &[]),
                        _ => {}
                    }
                }
            }
            colons = 0;
        }
        self.0.push(path);
    }
}

impl Visit<'_> for Collector {
    fn visit_item(&mut self, item: &Item) {
        if !is_test_only(item_attributes(item)) {
            visit::visit_item(self, item);
        }
    }

    fn visit_impl_item(&mut self, item: &ImplItem) {
        if !matches!(item, ImplItem::Fn(it) if is_test_only(&it.attrs)) {
            visit::visit_impl_item(self, item);
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.0.extend(imports(&item.tree).into_iter().map(|(_, path)| path));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.leading_colon.is_none() {
            self.0.push(segments(path));
        }
        visit::visit_path(self, path);
    }

    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        self.scan(tokens.clone(), &[]);
    }

    /// `pub(in crate::x)` uses nothing of `x`.
    fn visit_visibility(&mut self, _: &Visibility) {}
}
