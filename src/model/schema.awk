# Reads snapshot.h after the preprocessor, and prints a macro with the fields of each struct.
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
        fields[type] = fields[type] " FIELD(" type ", " $i ", " kinds[$1] ")"
    }
}
END { for (type in fields) print "#define FIELDS_OF_" type fields[type] }
