#include "measure/hook/monitor_slot.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/thread.h"

static void *hold_until_released(void *argument)
{
    struct slot_holder *holder = argument;
    holder->entry.next = &holder->head.list;
    holder->head = (struct robust_list_head){
        .list.next = &holder->entry,
        .futex_offset = (long)((uintptr_t)holder->word - (uintptr_t)&holder->entry),
    };
    syscall(SYS_set_robust_list, &holder->head, sizeof holder->head);
    __atomic_store_n(holder->word, (uint32_t)gettid(), __ATOMIC_RELEASE);
    sem_post(&holder->holding);
    TEMP_FAILURE_RETRY(sem_wait(&holder->leaving));
    __atomic_store_n(holder->word, 0, __ATOMIC_RELEASE);
    holder->head.list.next = &holder->head.list;
    return NULL;
}

bool monitor_slot_hold(struct slot_holder *holder, uint32_t *word)
{
    holder->word = word;
    sem_init(&holder->holding, false, 0);
    sem_init(&holder->leaving, false, 0);
    if (thread_start(&holder->thread, hold_until_released, holder))
        TEMP_FAILURE_RETRY(sem_wait(&holder->holding));
    else
        holder->word = NULL;
    return holder->word;
}

void monitor_slot_release(struct slot_holder *holder)
{
    if (!holder->word)
        return;
    sem_post(&holder->leaving);
    pthread_join(holder->thread, NULL);
    holder->word = NULL;
}
