/* On the device, sudo or su has replaced the user, the environment and the folder of the login.
 * A launched command is to have them back. */
#pragma once

#include <sys/types.h>

#include "util/error.h"

/* Takes the folder and environment of the login's shell, and makes its user sudo_caller(). */
bool login_adopt(pid_t shell, struct error *error);
