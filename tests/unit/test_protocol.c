#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "source/remote/protocol.h"

static void arrive(struct inbox *inbox, const void *bytes, size_t size)
{
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(write(ends[1], bytes, size), size);
    assert_int_equal(inbox_fill(inbox, ends[0]), size);
    close(ends[0]);
    close(ends[1]);
}

static void packets_survive_any_cuts(void **state)
{
    (void)state;
    static struct inbox inbox;
    static struct packet packet;
    static char payload[PROTOCOL_PAYLOAD_MAX], packed[PROTOCOL_PACKET_MAX];
    unsigned seed = 6;
    for (int round = 0; round < 200; round++) {
        size_t size = round == 0 ? 0 : round == 1 ? sizeof payload : rand_r(&seed) % sizeof payload;
        for (size_t i = 0; i < size; i++)
            payload[i] = (char)rand_r(&seed);
        size_t whole = packet_pack(packed, PACKET_OUTPUT, payload, size);
        for (size_t done = 0, piece; done < whole; done += piece) {
            assert_int_equal(inbox_take_packet(&inbox, &packet), INBOX_PARTIAL);
            piece = 1 + rand_r(&seed) % (whole - done);
            arrive(&inbox, packed + done, piece);
        }
        assert_int_equal(inbox_take_packet(&inbox, &packet), INBOX_PACKET);
        assert_int_equal(packet.kind, PACKET_OUTPUT);
        assert_int_equal(packet.size, size);
        assert_memory_equal(packet.payload, payload, size);
    }
}

static void text_is_no_packet(void **state)
{
    (void)state;
    static struct inbox inbox;
    static struct packet packet;
    arrive(&inbox, "Broadcast message", 17);
    assert_int_equal(inbox_take_packet(&inbox, &packet), INBOX_GARBLED);
}

static void only_marked_lines_are_taken(void **state)
{
    (void)state;
    static struct inbox inbox;
    static char endless[sizeof inbox.bytes];
    static const char rest[] = "\0 " PROTOCOL_MARK "no\n\n" PROTOCOL_MARK "a\033b\n.\0\0";
    static struct packet packet;
    char line[16];
    arrive(&inbox, endless, sizeof endless);
    assert_false(inbox_take_line(&inbox, line, sizeof line));
    arrive(&inbox, rest, sizeof rest - 1);
    assert_true(inbox_take_line(&inbox, line, sizeof line));
    assert_string_equal(line, "a?b");
    assert_int_equal(inbox_take_packet(&inbox, &packet), INBOX_PACKET);
    assert_int_equal(packet.kind, PACKET_PULSE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(packets_survive_any_cuts),
        cmocka_unit_test(text_is_no_packet),
        cmocka_unit_test(only_marked_lines_are_taken),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
