/* The table of objects by pid or tid. */
#include "common/id_table.h"

#include "check.h"

enum { MANY = 100000, FIRST_ID = 300 };

struct object {
    struct id_entry entry;
};

static struct id_table table;
static struct object objects[MANY];

static void add_objects(u32 count, u32 distance_between_ids) {
    for (u32 i = 0; i < count; i++) {
        id_table_add(&table, &objects[i].entry, FIRST_ID + i * distance_between_ids);
    }
}

/* Each digit of `expected` is an index into `objects`. */
static void check_walk(const char *expected) {
    CHECK(table.count == strlen(expected));
    const struct object *object = id_table_first(&table);
    for (const char *digit = expected; *digit != '\0'; digit++) {
        CHECK(object == &objects[*digit - '0']);
        CHECK(id_table_find(&table, object->entry.id) == object);
        object = id_table_next(&object->entry);
    }
    CHECK(object == NULL);
}

static void test_a_table_of_zeros_is_empty(void) {
    check_walk("");
    CHECK(id_table_find(&table, 0) == NULL);
}

static void test_objects_of_one_bucket_can_be_removed_in_any_order(void) {
    add_objects(5, ID_TABLE_BUCKETS);
    check_walk("43210");
    id_table_remove(&table, &objects[2].entry);
    check_walk("4310");
    CHECK(id_table_find(&table, FIRST_ID + 2 * ID_TABLE_BUCKETS) == NULL);
    id_table_remove(&table, &objects[1].entry);
    check_walk("430");
    id_table_remove(&table, &objects[4].entry);
    check_walk("30");
    id_table_remove(&table, &objects[0].entry);
    check_walk("3");
    id_table_remove(&table, &objects[3].entry);
    check_walk("");
}

static void test_an_object_can_take_the_id_of_a_removed_one(void) {
    add_objects(3, 1);
    id_table_remove(&table, &objects[0].entry);
    id_table_remove(&table, &objects[1].entry);
    id_table_add(&table, &objects[1].entry, FIRST_ID);
    check_walk("12");
    CHECK(id_table_find(&table, FIRST_ID) == &objects[1]);
    CHECK(id_table_find(&table, FIRST_ID + 1) == NULL);
    id_table_remove(&table, &objects[1].entry);
    check_walk("2");
}

static void test_a_walk_can_remove_half_of_many_objects(void) {
    add_objects(MANY, 1);
    const struct object *next = id_table_first(&table);
    while (next != NULL) {
        const struct object *object = next;
        next = id_table_next(&object->entry);
        if ((object - objects) % 2 == 1) {
            id_table_remove(&table, &object->entry);
        }
    }
    CHECK(table.count == MANY / 2);
    for (u32 i = 0; i < MANY; i += 2) {
        CHECK(id_table_find(&table, FIRST_ID + i) == &objects[i]);
        CHECK(id_table_find(&table, FIRST_ID + i + 1) == NULL);
    }
}

int main(int argument_count, char **arguments) {
    const struct test tests[] = {
        TEST(test_a_table_of_zeros_is_empty),
        TEST(test_objects_of_one_bucket_can_be_removed_in_any_order),
        TEST(test_an_object_can_take_the_id_of_a_removed_one),
        TEST(test_a_walk_can_remove_half_of_many_objects),
    };
    return run_test(tests, LENGTH_OF(tests), argument_count, arguments);
}
