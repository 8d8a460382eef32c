#pragma once

#include <cupti.h>

[[gnu::visibility("default")]] CUpti_CallbackFunc subscribed_callback();
