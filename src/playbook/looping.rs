//! Reads `loop`, `with_*` and `loop_control`.

use std::sync::Arc;

use super::Loop;
use super::keywords::LOOP_CONTROL;
use super::walk::{Extra, Fields, Walk};
use crate::source::{self, Diagnostic};
use crate::template;
use crate::yaml::Node;

impl Walk<'_> {
    pub(super) fn looping(&mut self, fields: &Fields, with: &[Extra<'_>]) -> Option<Loop> {
        let control = fields
            .get("loop_control")
            .and_then(|control| self.map(control, "`loop_control`"));
        let control = control
            .map(|control| self.fields(control, LOOP_CONTROL))
            .unwrap_or_default();
        if let Some((_, key, _)) = with.get(usize::from(fields.get("loop").is_none())) {
            self.error(Diagnostic::new("this task has two loops").at(key.span()));
        }
        let (items, lookup) = match (with.first(), fields.get("loop")) {
            (Some((name, key, terms)), _) => (*terms, Some(self.lookup(name, key, terms))),
            (None, Some(items))
                if items.as_seq().is_none() && (items.is_literal() || items.as_map().is_some()) =>
            {
                let help = if items.as_map().is_some() {
                    "use `with_dict`, or the `dict2items` filter"
                } else {
                    "to use a variable, write \"{{ name }}\""
                };
                self.error(items.mismatch("`loop`", "a list").help(help));
                return None;
            }
            (None, Some(items)) => (items, None),
            (None, None) => {
                if let Some(control) = fields.get("loop_control") {
                    source::warn(
                        Diagnostic::new("`loop_control` does nothing without a loop")
                            .at(control.span()),
                    );
                }
                return None;
            }
        };
        let [var, index_var] =
            ["loop_var", "index_var"].map(|key| self.variable_name(control.get(key)?));
        Some(Loop {
            items: items.clone(),
            lookup,
            var: var.unwrap_or_else(|| "item".into()),
            index_var,
            label: control.take("label"),
            pause: control.take("pause"),
            extended: control.take("extended"),
            extended_allitems: control.take("extended_allitems"),
            break_when: control.list("break_when"),
        })
    }

    fn lookup(&mut self, keyword: &str, key: &Node, terms: &Node) -> Arc<str> {
        const COMMON: [&str; 10] = [
            "with_dict",
            "with_fileglob",
            "with_first_found",
            "with_indexed_items",
            "with_items",
            "with_list",
            "with_nested",
            "with_sequence",
            "with_subelements",
            "with_together",
        ];
        let name = keyword.strip_prefix("with_").unwrap_or(keyword);
        if !template::has_lookup(name) {
            let error = Diagnostic::new(format!(
                "`{keyword}` needs a lookup `{name}`, and there is none"
            ));
            self.error(error.at(key.span()).suggest(keyword, COMMON));
        } else if terms.is_null() {
            self.error(
                Diagnostic::new(format!("`{keyword}` has nothing to loop over")).at(key.span()),
            );
        }
        self.check_templates(terms);
        name.into()
    }
}
