use serde_json::json;

use super::*;

/// Applies a JSON merge patch to the first document.
fn edit(text: &str, patch: Value) -> Result<String, Refusal> {
    let documents = parse(text)?;
    let mut desired: Vec<Value> = documents
        .iter()
        .map(|document| document.value.clone())
        .collect();
    json_patch::merge(&mut desired[0], &patch);
    rewrite(text, &documents, &desired.iter().collect::<Vec<_>>())
}

#[test]
fn only_the_values_change() {
    let patch = json!({"r": {"requests": {"cpu": "2", "memory": "1Gi"}, "limits": {"cpu": null}}});
    for (before, after) in [
        (
            "r:  # é\n    requests:\n        cpu: 100m   # why\n    limits:\n        cpu: 1 # gone\n        # note\n        memory: '2Gi'\nz: 1",
            "r:  # é\n    requests:\n        cpu: \"2\"   # why\n        memory: 1Gi\n    limits:\n        # gone\n        # note\n        memory: '2Gi'\nz: 1",
        ),
        (
            "r:\r\n  limits:\r\n    memory: 2Gi\r\n    cpu: 1",
            "r:\r\n  limits:\r\n    memory: 2Gi\r\n  requests:\r\n    cpu: \"2\"\r\n    memory: 1Gi",
        ),
        (
            "r: {limits: {cpu: 1, memory: 2Gi}, requests: {memory: \"5Mi\"}}",
            "r: {limits: {memory: 2Gi}, requests: {memory: \"1Gi\", cpu: \"2\"}}",
        ),
        (
            "{\n  \"r\": {\n    \"limits\": {\n      \"memory\": \"2Gi\",\n      \"cpu\": 1\n    }\n  }\n}",
            "{\n  \"r\": {\n    \"limits\": {\n      \"memory\": \"2Gi\"\n    },\n    \"requests\": {\n      \"cpu\": \"2\",\n      \"memory\": \"1Gi\"\n    }\n  }\n}",
        ),
        (
            "---\n{\n  r: {\n    limits: {\n      cpu: \"1\",\n      memory: \"2Gi\",\n    }, # c\n  },\n}\n",
            "---\n{\n  r: {\n    limits: {\n      memory: \"2Gi\",\n    }, # c\n    requests: {\n      cpu: \"2\",\n      memory: \"1Gi\",\n    },\n  },\n}\n",
        ),
    ] {
        assert_eq!(edit(before, patch.clone()).unwrap(), after);
    }
}

#[test]
fn an_empty_value_becomes_a_block() {
    for empty in ["", " {}", " null", " ~"] {
        assert_eq!(
            edit(
                &format!("r:{empty} # c\n  # cpu: 1\nz: 1\n"),
                json!({"r": {"cpu": "5m"}})
            )
            .unwrap(),
            "r: # c\n  cpu: 5m\n  # cpu: 1\nz: 1\n"
        );
    }
}

#[test]
fn a_list_item_keeps_its_dash() {
    let patch = json!({"l": [{"type": "Pod"}]});
    assert_eq!(
        edit("l:\n- max:\n    cpu: 1\n  type: Pod\n", patch.clone()).unwrap(),
        "l:\n- type: Pod\n"
    );
    assert_eq!(
        edit("l:\n- max:\n    cpu: 1 # c\n  type: Pod\n", patch).unwrap(),
        "l:\n-\n    # c\n  type: Pod\n"
    );
}

#[test]
fn an_anchors_other_users_keep_their_values() {
    let text = "a: &r\n  cpu: 1m\nb: *r\nc:\n  <<: *r\n  memory: 1Mi\n";
    assert_eq!(
        edit(text, json!({"a": {"cpu": "2m"}})).unwrap(),
        "a: &r\n  cpu: 2m\nb:\n  cpu: 1m\nc:\n  <<: {cpu: 1m}\n  memory: 1Mi\n"
    );
    assert_eq!(
        edit(text, json!({"b": {"cpu": "2m"}})).unwrap(),
        "a: &r\n  cpu: 1m\nb:\n  cpu: 2m\nc:\n  <<: *r\n  memory: 1Mi\n"
    );
    assert_eq!(
        edit(text, json!({"c": {"cpu": "2m"}})).unwrap(),
        format!("{text}  cpu: 2m\n")
    );
    assert_eq!(
        edit(text, json!({"c": {"cpu": null}})).unwrap(),
        "a: &r\n  cpu: 1m\nb: *r\nc:\n  memory: 1Mi\n"
    );

    let large = format!(
        "a: &r {{cpu: 1m, env: [{}]}}\nb:\n  <<: *r\n",
        "x, ".repeat(30)
    );
    assert!(
        edit(&large, json!({"a": {"cpu": "2m"}}))
            .unwrap_err()
            .reason
            .contains("anchor")
    );
}

#[test]
fn text_inside_a_literal_block_is_edited_line_by_line() {
    let edited = edit(
        "v: |-\r\n    a:\r\n\r\n      b: 1\r\n\r\nz: 1\r\n",
        json!({"v": "a:\n\n  b: 2\n  c: 3"}),
    );
    assert_eq!(
        edited.unwrap(),
        "v: |-\r\n    a:\r\n\r\n      b: 2\r\n      c: 3\r\n\r\nz: 1\r\n"
    );
}

#[test]
fn bombs_and_mistakes_are_refused_with_their_line() {
    let bomb: String = (1..12)
        .map(|level| {
            format!(
                "a{level}: &a{level} [{}]\n",
                format!("*a{}, ", level - 1).repeat(10)
            )
        })
        .collect();
    for (text, line, words) in [
        (format!("a0: &a0 x\n{bomb}"), 7, "aliases expand"),
        ("[".repeat(200) + &"]".repeat(200), 1, "nested"),
        ("a: 1\na: 2".to_owned(), 2, "twice"),
        ("a:\n  b: [\n".to_owned(), 2, "not valid YAML"),
    ] {
        let refusal = parse(&text).unwrap_err();
        assert!(
            refusal.line == line && refusal.reason.contains(words),
            "{refusal:?}"
        );
    }
}
