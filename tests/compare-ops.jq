# Holds a report's ops against the lines of tests/reference.c in $reference. Gives the worst errors.
def own_name: sub("^(UNARY|GLU):"; "");

($reference | split("\n") | map(split(" ") | select(length == 3)
    | {op: .[0], calls: (.[1] | tonumber), us: ((.[2] | tonumber) / 1000)})) as $true
| ([.ops[] | select(.op | startswith("[") | not)] | group_by(.op)
    | map({key: (.[0].op | own_name), value: {calls: (map(.calls) | add), us: (map(.total_us) | add)}})
    | from_entries) as $shown
| ($true | map(.us) | add) as $true_us
| ($shown | map(.us) | add) as $shown_us
| $true
| map(. + {shown: ($shown[.op] // {calls: 0, us: 0})})
| (map({op, error: (100 * (.shown.us / $shown_us - .us / $true_us) | fabs)}) | max_by(.error)) as $share
| (map(select(.us / .calls >= 20)
    | {op, error: (100 * (.shown.us / ([.shown.calls, 1] | max) / (.us / .calls) - 1) | fabs)})
    | max_by(.error)) as $mean
| {
    ops: length,
    unexpected_ops: (($shown | keys) - map(.op)),
    share_points: $share.error,
    share_op: $share.op,
    calls_pct: (map(100 * (.shown.calls / .calls - 1) | fabs) | max),
    mean_pct: $mean.error,
    mean_op: $mean.op
  }
