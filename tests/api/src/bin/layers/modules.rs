//! Reading a crate's modules, and following each path to the file that defines what it names.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem;

use syn::Item;

use crate::mentions::Mentions;

/// For each file, the other files that it imports from, and the names that it takes from each.
pub type Imports = BTreeMap<String, BTreeMap<String, BTreeSet<String>>>;

/// Gives a file's text, if there is such a file.
pub type Read<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The imports of the crate whose root is this file. A parent that only declares a child, or re-exports
/// from it, does not import from it.
pub fn imports(root: &str, read: Read<'_>) -> Result<Imports, String> {
    let mut tree = Tree(Vec::new());
    let folder = root.trim_end_matches(|it| it != '/');
    let (file, items) = parse([root.into()], read)?;
    tree.add(None, (file, folder), &items, read)?;

    let mut imports = Imports::new();
    for (id, module) in tree.0.iter().enumerate() {
        let sources = imports.entry(module.file.clone()).or_default();
        let Mentions { uses, paths, .. } = &module.mentions;
        let uses = (uses.iter()).map(|it| (&it.path, it.is_reexport, it.name.is_none()));
        for (path, is_reexport, is_glob) in uses.chain(paths.iter().map(|it| (it, false, false))) {
            let (source, name) = match tree.resolve(id, path, is_glob, &[]) {
                Some(Found::Item(source, name)) => (source, name),
                Some(Found::Module(source)) if is_glob => (source, "*"),
                // The paths that go through a module's name say what is taken from it.
                Some(Found::Module(_)) | None => continue,
            };
            let file = &tree.0[source].file;
            if *file != module.file && !(is_reexport && tree.is_inside(source, id)) {
                sources.entry(file.clone()).or_default().insert(name.into());
            }
        }
    }
    Ok(imports)
}

/// Parses the first of these files that exists.
fn parse<const N: usize>(
    files: [String; N],
    read: Read<'_>,
) -> Result<(String, Vec<Item>), String> {
    let found = files.iter().find_map(|file| Some((file, read(file)?)));
    let (file, text) = found.ok_or_else(|| format!("cannot read {}", files.join(" or ")))?;
    let parsed = syn::parse_file(&text).map_err(|error| format!("{file}: {error}"))?;
    Ok((file.clone(), parsed.items))
}

/// A module's id is its index. The root is first.
struct Tree(Vec<Module>);

struct Module {
    file: String,
    parent: Option<usize>,
    children: HashMap<String, usize>,
    mentions: Mentions,
}

#[derive(Clone, Copy)]
enum Found<'a> {
    Module(usize),
    /// The module that defines it, and its name there.
    Item(usize, &'a str),
}

/// The look-ups that are under way, so that two globs of each other's modules cannot loop.
type Trail<'a, 'b> = &'b [(usize, &'a str)];

impl Tree {
    /// Adds a module, and its children, whose files are in `folder`.
    fn add(
        &mut self,
        parent: Option<usize>,
        (file, folder): (String, &str),
        items: &[Item],
        read: Read<'_>,
    ) -> Result<usize, String> {
        let (id, mut mentions) = (self.0.len(), Mentions::of(items));
        let children = mem::take(&mut mentions.children);
        self.0.push(Module {
            file: file.clone(),
            parent,
            children: HashMap::new(),
            mentions,
        });
        for child in children {
            let stem = format!("{folder}{}", child.ident);
            let (file, items) = match child.content {
                Some((_, items)) => (file.clone(), items),
                None => parse([format!("{stem}.rs"), format!("{stem}/mod.rs")], read)?,
            };
            let added = self.add(Some(id), (file, &format!("{stem}/")), &items, read)?;
            self.0[id].children.insert(child.ident.to_string(), added);
        }
        Ok(id)
    }

    fn is_inside(&self, id: usize, ancestor: usize) -> bool {
        id == ancestor || (self.0[id].parent).is_some_and(|it| self.is_inside(it, ancestor))
    }

    /// `None` for a local name, or one from another crate. A function can share its name with a module,
    /// so `is_prefix` says whether more words follow the path.
    fn resolve<'a>(
        &'a self,
        from: usize,
        path: &'a [String],
        is_prefix: bool,
        trail: Trail<'a, '_>,
    ) -> Option<Found<'a>> {
        let mut at = from;
        for (index, word) in path.iter().enumerate() {
            let is_prefix = is_prefix || index + 1 < path.len();
            at = match &**word {
                "crate" => 0,
                "self" => at,
                "super" => self.0[at].parent?,
                name => match self.look_up(at, name, is_prefix, trail) {
                    Some(Found::Module(id)) => id,
                    // A macro has defined it there.
                    None if index > 0 && !self.brings_in(at, name) => {
                        return Some(Found::Item(at, name));
                    }
                    other => return other,
                },
            };
        }
        Some(Found::Module(at))
    }

    fn brings_in(&self, id: usize, name: &str) -> bool {
        (self.0[id].mentions.uses.iter()).any(|it| it.name.as_deref() == Some(name))
    }

    fn look_up<'a>(
        &'a self,
        id: usize,
        name: &'a str,
        is_prefix: bool,
        trail: Trail<'a, '_>,
    ) -> Option<Found<'a>> {
        let Module {
            children, mentions, ..
        } = &self.0[id];
        let child = children.get(name).map(|it| Found::Module(*it));
        if trail.contains(&(id, name)) || (is_prefix && child.is_some()) {
            return child;
        }
        if mentions.defined.iter().any(|it| it == name) {
            return Some(Found::Item(id, name));
        }
        let trail = [trail, &[(id, name)]].concat();
        let has_own_use = self.brings_in(id, name);
        let used = mentions.uses.iter().find_map(|it| match &it.name {
            Some(used) if used == name => self.resolve(id, &it.path, is_prefix, &trail),
            None if !has_own_use => match self.resolve(id, &it.path, true, &trail)? {
                Found::Module(source) => self.look_up(source, name, is_prefix, &trail),
                Found::Item(..) => None,
            },
            _ => None,
        });
        used.or(child)
    }
}
