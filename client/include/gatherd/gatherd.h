#pragma once

#include "gatherd/broadcast_client.h"
#include "gatherd/broadcast_server.h"
#include "gatherd/guest.h"
#include "gatherd/run_reader.h"
#include "gatherd/worker.h"
