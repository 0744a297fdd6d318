// CUPTI's Callback API, and attaching and detaching. The rules are those of cupti_callbacks.h and cupti_activity.h.
#include "session.h"

static int detachments;

static void call_back(const ApiCall &call, CUpti_ApiCallbackSite site)
{
	std::unique_lock lock(session_lock);
	last_correlation = std::max(last_correlation, call.correlation);
	if (!session.called_back_domains.count(call.domain) && !session.called_back_calls.count({call.domain, call.id}))
		return;
	CUpti_CallbackFunc callback = session.callback;
	void *data = session.callback_data;
	lock.unlock();
	CUpti_CallbackData about{.callbackSite = site, .functionName = "", .correlationId = call.correlation};
	if (callback)
		callback(data, CUpti_CallbackDomain(call.domain), call.id, &about);
}

void attach()
{
	static const Tracer tracer{
		.entered = [](const ApiCall &call) { call_back(call, CUPTI_API_ENTER); },
		.left = [](const ApiCall &call) {
			record_call(call);
			call_back(call, CUPTI_API_EXIT);
		},
		.scheduled = record_work,
	};
	simcardSetTracer(&tracer);
}

// A process can have only one subscriber at a time.
CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *subscriber, CUpti_CallbackFunc callback, void *data)
{
	if (int planted = setting("SIMCARD_CUPTI_ERROR", 0))
		return CUptiResult(planted);
	std::lock_guard lock(session_lock);
	if (session.has_subscriber)
		return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
	attach();
	session.has_subscriber = true;
	session.callback = callback;
	session.callback_data = data;
	*subscriber = (CUpti_SubscriberHandle)&session;
	return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle)
{
	std::lock_guard lock(session_lock);
	if (!session.has_subscriber)
		return CUPTI_ERROR_INVALID_PARAMETER;
	session.has_subscriber = false;
	session.called_back_domains.clear();
	session.called_back_calls.clear();
	return CUPTI_SUCCESS;
}

template <typename Member> static CUptiResult enable(std::set<Member> &enabled, Member member, bool is_on)
{
	std::lock_guard lock(session_lock);
	if (!session.has_subscriber)
		return CUPTI_ERROR_INVALID_PARAMETER;
	if (is_on)
		enabled.insert(member);
	else
		enabled.erase(member);
	return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableDomain(uint32_t is_on, CUpti_SubscriberHandle, CUpti_CallbackDomain domain)
{
	return enable(session.called_back_domains, Domain(domain), is_on);
}

CUptiResult cuptiEnableCallback(uint32_t is_on, CUpti_SubscriberHandle, CUpti_CallbackDomain domain, uint32_t id)
{
	return enable(session.called_back_calls, {Domain(domain), id}, is_on);
}

// Detaches CUPTI, and drops its subscriber and any records that were not flushed.
CUptiResult cuptiFinalize()
{
	std::lock_guard lock(session_lock);
	simcardSetTracer(nullptr);
	session = {};
	detachments++;
	return CUPTI_SUCCESS;
}

// For tests.
extern "C" __attribute__((visibility("default"))) int simcardCuptiDetachments() { return detachments; }

CUptiResult cuptiGetVersion(uint32_t *version)
{
	*version = CUPTI_API_VERSION;
	return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char **text)
{
	bool is_taken = result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
	*text = is_taken ? "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED" : result ? "CUPTI_ERROR" : "CUPTI_SUCCESS";
	return CUPTI_SUCCESS;
}
