// What a file's name tells, where its contents leave it out.
#pragma once

#include <filesystem>

#include "plan/advise/sources/series.h"

namespace rateio::plan::advise::sources {

// Seconds since 1970, of "gpu-2026-01-31T14:00:05.prom", "20260131-1400.txt" or "1769868005".
std::optional<double> time_in_name(const std::filesystem::path& path);

// The name without its endings and its date, which a log's files for different days share.
std::string without_date(const std::filesystem::path& path);

// Of "DCGM_FI_DEV_FB_USED.json" or "week-fb_used.json". Null where it names none.
const Metric* metric_in_name(const std::filesystem::path& path);

}  // namespace rateio::plan::advise::sources
