//! One binding to a line: no tuple is built only to be taken apart again.

use std::path::Path;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{Expr, ExprAssign, Local, Pat};

#[derive(Default)]
struct PackedLines(Vec<usize>);

fn is_packed(value: &Expr) -> bool {
    match value {
        Expr::Tuple(_) | Expr::Array(_) => true,
        Expr::Call(call) => matches!(&*call.func, Expr::Path(name) if name.path.segments[0].ident == "Default"),
        _ => false,
    }
}

impl Visit<'_> for PackedLines {
    fn visit_local(&mut self, local: &Local) {
        let pattern = if let Pat::Type(typed) = &local.pat { &*typed.pat } else { &local.pat };
        // With an `else`, it matches several values at once.
        let value = local.init.as_ref().filter(|init| init.diverge.is_none());
        if matches!(pattern, Pat::Tuple(_) | Pat::Slice(_)) && value.is_some_and(|init| is_packed(&init.expr)) {
            self.0.push(local.span().start().line);
        }
        visit::visit_local(self, local);
    }

    fn visit_expr_assign(&mut self, assignment: &ExprAssign) {
        if matches!(*assignment.left, Expr::Tuple(_) | Expr::Array(_)) && is_packed(&assignment.right) {
            self.0.push(assignment.span().start().line);
        }
        visit::visit_expr_assign(self, assignment);
    }
}

fn packed_lines(text: &str) -> Vec<usize> {
    let mut lines = PackedLines::default();
    lines.visit_file(&syn::parse_file(text).unwrap());
    lines.0
}

#[test]
fn no_tuple_stands_in_for_several_bindings() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let files = ["crates", "xtask", "fuzz/src", "fuzz/targets"]
        .into_iter()
        .flat_map(|folder| crate::sources(&root.join(folder)));
    let places = |(path, text): (std::path::PathBuf, String)| {
        let file = path.strip_prefix(&root).unwrap().display().to_string();
        packed_lines(&text).into_iter().map(move |line| format!("{file}:{line}"))
    };
    let found: Vec<_> = files.flat_map(places).collect();
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn a_tuple_that_a_call_returns_may_be_taken_apart() {
    let text = "fn f() {
        let (a, b) = (1, 2);
        let (a, b) = text.split_at(1);
        (x.a, x.b) = (a, b);
        let (c, d) = Default::default();
    }";
    assert_eq!(packed_lines(text), [2, 4, 5]);
}
