/* Nothing in ggmltop unwinds its own stack, and the libraries' tables for it are a tenth of the file.
 * mk/static.am makes a call that would need them fail to link. */
SECTIONS
{
    /DISCARD/ : { *.a:*(.eh_frame .gcc_except_table .gcc_except_table.*) }
}
INSERT BEFORE .text;

/* --check injects into a copy of this program, which has no library with padding for the detours.
 * So its code ends at the start of a page. */
SECTIONS
{
    .page_start (READONLY) : { . = ALIGN(16384); BYTE(0) }
}
INSERT AFTER .eh_frame;
