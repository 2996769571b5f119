# Reads snapshot.h after the preprocessor, and prints macros with the fields, the keys and the
# counters of each struct.
BEGIN {
    RS = ";"
    kinds["KEY"] = "FIELD_KEY, false"
    kinds["KEY_TEXT"] = "FIELD_KEY, true"
    kinds["GAUGE"] = "FIELD_GAUGE, false"
    kinds["TEXT"] = "FIELD_GAUGE, true"
    kinds["COUNTER"] = "FIELD_COUNTER, false"
}
match($0, /struct [a-z_]+ [{]/) {
    type = substr($0, RSTART + 7, RLENGTH - 9)
    $0 = substr($0, RSTART + RLENGTH)
}
{ sub(/struct histogram /, "COUNTER ") }
$1 in kinds {
    for (i = 2; i <= NF; i++) {
        sub(/[[,].*/, "", $i)
        field = " FIELD(" type ", " $i ", " kinds[$1] ")"
        fields[type] = fields[type] field
        if ($1 ~ /^KEY/)
            keys[type] = keys[type] field
        if ($1 == "COUNTER")
            counters[type] = counters[type] field
    }
}
END {
    for (type in fields) {
        print "#define FIELDS_OF_" type fields[type]
        print "#define KEYS_OF_" type keys[type]
        print "#define COUNTERS_OF_" type counters[type]
    }
}
