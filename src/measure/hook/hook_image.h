/* The bytes of hook.so. */
#pragma once

extern const char hook_start[], hook_end[];
