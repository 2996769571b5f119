#include "output/html.h"

#include <stdlib.h>
#include <string.h>

#include "model/schema.h"
#include "output/stream.h"
#include "util/text.h"

enum { MOST_ROWS = 512 };

extern const char html_style[];
__asm__(".pushsection .rodata\n.globl html_style\n"
        "html_style: .incbin \"src/output/html.css\"\n.byte 0\n.popsection");

static void put_text(FILE *out, const char *text)
{
    char clean[TEXT_FORMAT_MAX];
    text_clean(clean, MIN(strlen(text) + 1, sizeof clean), text, SIZE_MAX);
    for (const char *at = clean; *at; at++) {
        if (strchr("&<>\"'", *at))
            fprintf(out, "&#%d;", *at);
        else
            fputc(*at, out);
    }
}

void html_put(const struct html *html, const char *markup, ...)
{
    va_list texts;
    va_start(texts, markup);
    for (const char *at = markup; *at; at++) {
        if (*at != '%')
            fputc(*at, html->out);
        else if (*++at == 's')
            put_text(html->out, va_arg(texts, const char *));
        else
            fputc('%', html->out);
    }
    va_end(texts);
}

/* The policy is a second guard: whatever got into the page, it could not run or fetch. */
static void write_head(const struct html *html, const char *title)
{
    html_put(html,
             "<!DOCTYPE html>\n<html lang=en>\n<head>\n<meta charset=utf-8>\n"
             "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; "
             "style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'\">\n"
             "<meta name=viewport content=\"width=device-width,initial-scale=1\">\n"
             "<title>%s</title>\n<style>\n",
             title);
    fputs(html_style, html->out);
    html_put(html, "</style>\n</head>\n<body>\n<main>\n");
}

void html_write_page(FILE *out, const char *title,
                     void (*write_body)(const struct html *html, const void *subject),
                     const void *subject)
{
    struct memory_stream draft = { .size = SIZE_MAX };
    for (size_t rows = MOST_ROWS; rows && draft.size > HTML_MOST_BYTES; rows /= 2) {
        free(draft.bytes);
        memory_stream_open(&draft);
        const struct html html = { draft.out, rows };
        write_head(&html, title);
        write_body(&html, subject);
        html_put(&html, "<footer>Written by ggmltop. A figure with ~ is an estimate, and – is one "
                        "that could not be had.</footer>\n</main>\n</body>\n</html>\n");
        memory_stream_close(&draft);
    }
    fwrite(draft.bytes, 1, draft.size, out);
    free(draft.bytes);
}

struct cell html_spaced(struct cell figure)
{
    struct cell cell = { "–" };
    int digits = (int)strspn(figure.text, "~+-0123456789.");
    const char *unit = figure.text + digits;
    bool is_unit = digits && (text_ends_with(unit, "s") || text_ends_with(unit, "B"));
    if (strcmp(figure.text, "-") != 0)
        TEXT_FORMAT(cell.text, "%.*s%s%s", digits, figure.text, is_unit ? "\u00a0" : "",
                    strcmp(unit, "us") == 0 ? "µs" : unit);
    return cell;
}

struct cell html_figure(double value, enum unit unit)
{
    return html_spaced(format_short(value, unit));
}

struct cell html_duration(double seconds)
{
    struct cell cell = html_figure(1000 * seconds, UNIT_MILLIS);
    double whole = round(seconds), minutes = round(seconds / 60);
    if (whole >= 3600)
        TEXT_FORMAT(cell.text, "%.0f\u00a0h %.0f\u00a0min", floor(minutes / 60), fmod(minutes, 60));
    else if (whole >= 100)
        TEXT_FORMAT(cell.text, "%.0f\u00a0min %.0f\u00a0s", floor(whole / 60), fmod(whole, 60));
    return cell;
}

struct cell html_share(double part, double whole)
{
    struct cell cell;
    TEXT_FORMAT(cell.text, "%.2f%%", fmin(fmax(100 * ratio(part, whole), 0), 100));
    return cell;
}
