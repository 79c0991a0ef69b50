//! The names that one module defines, and the paths that it mentions.

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Item, ItemMod, ItemUse, UseTree, Visibility};

pub type Path = Vec<String>;

/// One leaf of a `use` declaration.
pub struct Use {
    /// The name that it brings into scope. `None` for a glob.
    pub name: Option<String>,
    pub path: Path,
    pub is_reexport: bool,
}

#[derive(Default)]
pub struct Mentions {
    pub defined: Vec<String>,
    pub uses: Vec<Use>,
    /// The paths in its code, and in the arguments and bodies of its macros.
    pub paths: Vec<Path>,
    pub children: Vec<ItemMod>,
}

impl Mentions {
    pub fn of(items: &[Item]) -> Self {
        let mut this = Self::default();
        for item in items {
            this.defined.extend(name_of(item));
            this.visit_item(item);
        }
        this
    }

    fn add_use(&mut self, tree: &UseTree, mut path: Path, is_reexport: bool) {
        let (last, rename) = match tree {
            UseTree::Path(it) => {
                path.push(it.ident.to_string());
                return self.add_use(&it.tree, path, is_reexport);
            }
            UseTree::Group(group) => {
                let add = |tree| self.add_use(tree, path.clone(), is_reexport);
                return group.items.iter().for_each(add);
            }
            UseTree::Name(it) => (Some(&it.ident), None),
            UseTree::Rename(it) => (Some(&it.ident), Some(it.rename.to_string())),
            UseTree::Glob(_) => (None, None),
        };
        path.extend(last.filter(|it| *it != "self").map(ToString::to_string));
        self.uses.push(Use {
            name: last.and(rename.or(path.last().cloned())),
            path,
            is_reexport,
        });
    }

    /// A macro's tokens need not parse, so each run of words joined by `::` counts as a path.
    fn scan(&mut self, tokens: TokenStream, prefix: &[String]) {
        let (mut path, mut before) = (Path::new(), String::new());
        for token in tokens {
            let continues = before.ends_with("::");
            if !continues && !matches!(token, TokenTree::Punct(_)) {
                self.paths.push(path);
                path = prefix.to_vec();
            }
            match token {
                TokenTree::Punct(mark) => {
                    before.push(mark.as_char());
                    continue;
                }
                // A field, a method or a macro's variable.
                TokenTree::Ident(word) if before == "." || (before == "$" && word != "crate") => {}
                TokenTree::Ident(word) => path.push(word.to_string()),
                TokenTree::Group(group) if continues => self.scan(group.stream(), &path),
                TokenTree::Group(group) => self.scan(group.stream(), &[]),
                TokenTree::Literal(_) => {}
            }
            before.clear();
        }
        self.paths.push(path);
    }
}

impl Visit<'_> for Mentions {
    fn visit_item_mod(&mut self, child: &ItemMod) {
        self.children.push(child.clone());
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        if item.leading_colon.is_none() {
            let is_reexport = !matches!(item.vis, Visibility::Inherited);
            self.add_use(&item.tree, Path::new(), is_reexport);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.leading_colon.is_none() {
            let words = path.segments.iter().map(|it| it.ident.to_string());
            self.paths.push(words.collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.scan(call.tokens.clone(), &[]);
    }
}

fn name_of(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(it) => &it.ident,
        Item::Enum(it) => &it.ident,
        Item::Fn(it) => &it.sig.ident,
        Item::Macro(it) => it.ident.as_ref()?,
        Item::Static(it) => &it.ident,
        Item::Struct(it) => &it.ident,
        Item::Trait(it) => &it.ident,
        Item::Type(it) => &it.ident,
        Item::Union(it) => &it.ident,
        _ => return None,
    };
    Some(name.to_string())
}
