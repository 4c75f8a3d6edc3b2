use raddle_mesh::csl::syntax::{Kind, parse};

fn refusal(text: &str) -> String {
    parse("a.csl", text).unwrap_err().to_string()
}

#[test]
fn products_bind_tighter_than_sums() {
    let items = parse("a.csl", "const a = 1 + 2 * 0x10;").unwrap();
    let Kind::Declare { value: Some(sum), .. } = &items[0].kind else { panic!("{items:?}") };
    let Kind::Binary("+", _, product) = &sum.kind else { panic!("{sum:?}") };
    assert!(
        matches!(&product.kind, Kind::Binary("*", _, right) if matches!(right.kind, Kind::Integer(16)))
    );
}

#[test]
fn errors_name_file_line_and_column() {
    assert_eq!(refusal("// é\nconst a = 1\nvar b: f32;"), "a.csl:3:1: expected `;`, found `var`");
    assert_eq!(refusal("const a = \"é\" $;"), "a.csl:1:15: unexpected character '$'");
    assert_eq!(refusal("fn f() void {"), "a.csl:1:14: expected `}`, found the end of the file");
    assert_eq!(
        refusal("const a = 99999999999999999999;"),
        "a.csl:1:11: this number does not fit in 64 bits"
    );
}

#[test]
fn deep_nesting_is_refused() {
    for piece in ["(", "-", "{", ".{", "1+", "a.", "[1]", "if (a) ", "f("] {
        let message = refusal(&format!("const a = {}", piece.repeat(10_000)));
        assert!(message.contains("nested more than 128 deep"), "{piece}: {message}");
    }
}
