/* Nothing in ggmltop unwinds its own stack, and the libraries' tables for it are a tenth of the file.
 * mk/static.am makes a call that would need them fail to link. */
SECTIONS
{
    /DISCARD/ : { *.a:*(.eh_frame .gcc_except_table .gcc_except_table.*) }
}
INSERT BEFORE .text;
