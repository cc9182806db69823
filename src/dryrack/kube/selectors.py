"""Whether a pod's node selector, required affinity and tolerations allow a node."""

from collections.abc import Iterable, Mapping

from dryrack.kube.objects import Obj, dig, labels_of, name_of


def selects(spec: Obj, node: Obj) -> bool:
    terms = dig(spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms")
    selected = dict(dig(spec, "nodeSelector", default={})).items() <= labels_of(node).items()
    return selected and (not terms or any(_term_matches(term, node) for term in terms))


def tolerates(tolerations: Iterable[Obj], taint: Obj) -> bool:
    return any(
        entry.get("effect", "") in ("", taint["effect"])
        and entry.get("key", "") in ("", taint["key"])
        and (entry.get("operator") == "Exists" or entry.get("value", "") == taint.get("value", ""))
        for entry in tolerations
    )


def _term_matches(term: Obj, node: Obj) -> bool:
    return all(_holds(rule, labels_of(node)) for rule in term.get("matchExpressions", ())) and all(
        _holds(rule, {"metadata.name": name_of(node)}) for rule in term.get("matchFields", ())
    )


def _holds(rule: Obj, fields: Mapping[str, str]) -> bool:
    value, operator, values = fields.get(rule["key"]), rule["operator"], rule.get("values", ())
    if operator in ("Gt", "Lt"):
        try:
            return (int(value or "") - int(values[0])) * (1 if operator == "Gt" else -1) > 0
        except ValueError:
            return False
    present = value is not None if operator in ("Exists", "DoesNotExist") else value in values
    return present == (operator in ("In", "Exists"))
