#include "usage/audit.h"

namespace rateio::usage {

// PLACEHOLDER
struct AuditLog::State {};
AuditLog::AuditLog() = default;
AuditLog::~AuditLog() = default;
Result<> AuditLog::open(const std::filesystem::path&) { return {}; }
void AuditLog::record(AuditEvent) {}
void AuditLog::note_failed_login(std::string_view, std::string_view, bool) {}

}  // namespace rateio::usage
