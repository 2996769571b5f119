#include "target/unwind.h"

#include <string.h>

/* .eh_frame_hdr and an entry of .eh_frame, in the encodings that every linker uses. */
struct header {
    uint8_t encodings[4];
    uint32_t frames, count;
};

struct entry {
    int32_t start, frame;
};

struct frame {
    uint32_t length, common;
    int32_t start;
    uint32_t size;
};

void unwind_functions(const struct image *image,
                      void (*visit)(const struct symbol *, void *context), void *context)
{
    static const uint8_t usual_encodings[] = { 1, 0x1b, 0x03, 0x3b };
    struct header header;
    uint64_t index;
    if (!image_unwind_index(image, &index) ||
        image_read(image, index, &header, sizeof header) != sizeof header ||
        memcmp(header.encodings, usual_encodings, sizeof usual_encodings) != 0)
        return;
    struct entry entries[512];
    for (size_t done = 0, count = 1; count && done < MIN(header.count, MAX_UNWOUND);
         done += count) {
        size_t size = MIN(COUNT_OF(entries), header.count - done) * sizeof *entries;
        uint64_t at = index + sizeof header + done * sizeof *entries;
        count = image_read(image, at, entries, size) / sizeof *entries;
        for (size_t i = 0; i < count; i++) {
            struct frame frame;
            uint64_t start = index + (uint64_t)entries[i].start,
                     place = index + (uint64_t)entries[i].frame;
            /* That both give the same start shows that the frame is encoded as we read it. */
            if (image_read(image, place, &frame, sizeof frame) == sizeof frame &&
                place + offsetof(struct frame, start) + (uint64_t)frame.start == start)
                visit(&(struct symbol){ .address = start, .size = frame.size }, context);
        }
    }
}
