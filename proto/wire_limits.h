#pragma once

#include <cstddef>
#include <cstdint>

namespace gatherd::limits {

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;

inline constexpr std::size_t frame_bytes = 40 * mib;
inline constexpr std::size_t control_bytes = mib;
inline constexpr std::size_t control_depth = 8;
/// A larger payload of a collective is fetched in chunks, so that heartbeats pass between them.
inline constexpr std::size_t inline_payload_bytes = 128 * kib;
inline constexpr std::size_t chunk_bytes = 512 * kib;

inline constexpr std::size_t name_bytes = 1024;
inline constexpr std::size_t text_bytes = 16 * kib;
inline constexpr std::size_t object_depth = 64;
inline constexpr std::size_t keys = 100'000;
inline constexpr std::size_t elementwise_cells = std::size_t{1} << 20;
inline constexpr std::size_t logged_text_bytes = 64 * kib;
inline constexpr std::size_t quantiles = 128;
/// Of one rank's `norm`, where it does not know which of them are copies.
inline constexpr std::size_t tensors_by_content = 262'144;
/// The lists of tensors under one key and step whose next reading replaces the last.
inline constexpr std::size_t sources_per_key = 1024;
inline constexpr std::size_t shares_per_key = 4096;
inline constexpr std::size_t config_bytes = 512 * kib;
inline constexpr std::size_t config_depth = 16;
/// Of an attempt's command line, commit and versions, as JSON.
inline constexpr std::size_t program_bytes = 64 * kib;
inline constexpr std::size_t log_call_bytes = 32 * mib;
inline constexpr std::size_t worker_log_bytes = 64 * mib;
inline constexpr std::size_t spool_bytes = 128 * mib;
inline constexpr std::size_t latest_row_bytes = 4 * mib;

inline constexpr std::int32_t world_size = 1 << 20;
inline constexpr std::size_t lanes = 4096;
/// That a worker or a relay tries when the relay that it was given has failed.
inline constexpr std::size_t addresses_above = 8;
inline constexpr std::size_t phases = 256;
inline constexpr std::size_t phases_per_attempt = 4096;
inline constexpr std::size_t guests = 65'536;
inline constexpr std::size_t groups_per_rank = 1024;
inline constexpr std::size_t timers = 256;
inline constexpr std::size_t chained_errors = 8;

/// Of the job's own collectives: a rank's groups, the calls told of each, and their names.
inline constexpr std::size_t job_groups = 256;
inline constexpr std::size_t calls_per_job_group = 8;
inline constexpr std::size_t word_bytes = 128;

}  // namespace gatherd::limits
